"""Runs that are stopped and resumed, repeated with several seeds, or spread over processes."""

import json
import os
import statistics
import subprocess
import sys

import pytest
import torch

from geistmed.errors import GeistmedError
from geistmed.finetuning.learners.loop import FinetuneJob
from geistmed.inference.evaluation.evaluate import EvaluateSettings, evaluate
from tests.finetuning import toy


class CrashError(Exception):
    pass


@pytest.fixture
def validations(monkeypatch):
    """The seed and step of each validation. The one that is `crash_at` ends the run."""

    class Seen(list):
        crash_at = None

    seen, validate = Seen(), FinetuneJob.validate

    def watched(job, model, step):
        if (job.run.hyperparameters.seed, step) == seen.crash_at:
            seen.crash_at = None
            seen.clear()
            raise CrashError
        seen.append((job.run.hyperparameters.seed, step))
        return validate(job, model, step)

    monkeypatch.setattr(FinetuneJob, "validate", watched)
    return seen


@pytest.mark.parametrize(("task", "lora"), [("ner", False), ("multilabel", True)])
def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path, validations, task, lora):
    model = toy.long_source(tmp_path, hidden_dropout_prob=0.1)
    settings = {"epochs": 3, "save_every": 3, "lora": lora}
    whole = toy.train(model, task, tmp_path, "whole", **settings)
    validations.crash_at = (0, 8)
    with pytest.raises(CrashError):
        toy.train(model, task, tmp_path, **settings)
    assert sorted(x.name for x in (tmp_path / "out").iterdir()) == ["checkpoint-3", "checkpoint-6"]

    with pytest.raises(GeistmedError, match="Pass `resume`"):
        toy.train(model, task, tmp_path, **settings)
    with pytest.raises(GeistmedError, match=r"lr was 0\.003, and is now 0\.1"):
        toy.train(model, task, tmp_path, **settings, resume=True, lr=0.1)
    with pytest.raises(GeistmedError, match="another kind of command"):
        toy.train(model, task, tmp_path, **settings, resume=True, seeds=2)
    resumed = toy.train(model, task, tmp_path, **settings, resume=True)
    assert validations == [(0, 8), (0, 12)]
    torch.testing.assert_close(toy.weights(resumed.out), toy.weights(whole.out), atol=0, rtol=0)
    assert resumed.metrics == whole.metrics
    assert not list(resumed.out.glob("checkpoint-*"))


def test_seeds_give_mean_and_spread_and_validation_picks_the_model(start, tmp_path, validations):
    files = toy.data(tmp_path, "multilabel")
    settings = {**files, "lora": True, "seed": 15}
    alone = [
        toy.train(start(), "multilabel", tmp_path, str(seed), **settings | {"seed": seed})
        for seed in (15, 16, 17)
    ]
    best = max(alone, key=lambda one: one.validation_metrics["f1"])
    assert best is not max(alone, key=lambda one: one.metrics["f1"]), "the case shows nothing"

    validations.crash_at = (17, 4)
    with pytest.raises(CrashError):
        toy.train(start(), "multilabel", tmp_path, **settings, seeds=3)
    result = toy.train(start(), "multilabel", tmp_path, **settings, seeds=3, resume=True)
    assert {seed for seed, _ in validations} == {17}

    values, spread = [one.metrics["f1"] for one in alone], result.metrics.pop("seeds")
    mean, deviation = statistics.mean(values), statistics.stdev(values)
    assert spread["f1"] == {"mean": pytest.approx(mean), "std": deviation, "values": values}
    assert result.metrics == best.metrics
    torch.testing.assert_close(toy.weights(result.out), toy.weights(best.out), atol=0, rtol=0)
    assert evaluate(EvaluateSettings(result.out, files["test"])).metrics == best.metrics
    assert {x.name for x in result.out.iterdir()} == {x.name for x in best.out.iterdir()}


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback device")
@pytest.mark.slow
def test_two_processes_train_the_model_that_one_does(start, tmp_path):
    # No batch divides evenly, and the last of an epoch leaves one process without a row.
    files = toy.data(tmp_path, "multilabel", train=21)
    settings = {"epochs": 2, "batch_size": 5, "lr": 1e-3, "seeds": 2}
    alone = toy.train(start(), "multilabel", tmp_path, "alone", **files, **settings)

    options = files | settings | {"task": "multilabel", "out": tmp_path / "out", "device": "cpu"}
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [*launch, "-m", "geistmed", "finetune", start(), "--json"]
    command += [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=400)
    assert done.returncode == 0, done.stderr

    assert json.loads(done.stdout)["metrics"]["f1"] == pytest.approx(alone.metrics["f1"])
    assert "2 processes" in toy.last_step(tmp_path / "out")["hardware"]
    weights = toy.weights(tmp_path / "out"), toy.weights(alone.out)
    for own in weights:  # its true gradient is zero, and Adam magnifies the rounding errors
        del own["bert.encoder.layer.0.attention.self.key.bias"]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)

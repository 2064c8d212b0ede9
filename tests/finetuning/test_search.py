import json
import signal
import subprocess
import sys
import weakref
from dataclasses import replace

import pytest
import torch

import geistmed
from geistmed.errors import DivergedError, GeistmedError
from geistmed.finetuning.learner import Trained
from geistmed.finetuning.learners.loop import LoopLearner
from geistmed.finetuning.search import search
from geistmed.finetuning.settings import SearchSettings
from tests import tiny
from tests.finetuning import toy

# Dies without any clean-up in the second epoch of the third trial.
KILLED = """
import os, signal
from geistmed.cli import main
from geistmed.finetuning.learners.loop import FinetuneJob

validate, seen = FinetuneJob.validate, []

def watched(job, model, step):
    seen.extend([step] if step else [])
    if len(seen) == 6:
        os.kill(os.getpid(), signal.SIGKILL)
    return validate(job, model, step)

FinetuneJob.validate = watched
main()
"""


@pytest.fixture
def settings(start, tmp_path):
    def make(task="classify", **fields):
        files = toy.data(tmp_path, task, 32)
        return SearchSettings(start(), task, **{**files, "out": tmp_path / "out"} | fields)

    return make


@pytest.fixture
def landscape(monkeypatch):
    """Replaces the training by a function from a run's settings to its validation score."""

    def install(score):
        runs, models = [], []

        def fit(learner, run):
            runs.append((run.hyperparameters, run.metric))
            curve = [score(run.hyperparameters)]
            while (
                run.go_on and run.go_on(curve) and len(curve) < min(run.hyperparameters.epochs, 3)
            ):
                curve.append(curve[0])
            models[:] = models or [learner.start(0)]
            return Trained(learner.task, models[0].config, models[0], {"steps": 1}, [curve[0], 0.0])

        monkeypatch.setattr(LoopLearner, "fit", fit)
        return runs

    return install


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
@pytest.mark.slow
def test_a_killed_search_repeats_no_finished_trial(cli, settings, tmp_path):
    own = settings(trials=4, epochs=2, batch_size=8, out=tmp_path / "whole")
    whole, out = search(own), tmp_path / "100% out?"
    command = ["search", own.model, "--task", "classify", "--train", own.train, "--dev", own.dev]
    command += ["--test", own.test, "--out", out, "--trials", 4, "--batch-size", 8]
    command += ["--save-every", 4, "--json", "--epochs", 2]
    killed = subprocess.run([sys.executable, "-c", KILLED, *map(str, command)], capture_output=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr

    assert "Pass --resume" in cli(*command).stderr
    assert "epochs was 2, and is now 3" in cli(*command[:-1], 3, "--resume").stderr
    other = toy.write(tmp_path, "classify", "other", 32)
    assert "train data was" in cli(*command, "--resume", "--train", other).stderr
    state = out / "unfinished-runs" / "state.json"
    stored = state.read_text()
    state.write_text('{"format_version": 3}')
    assert "newer geistmed" in cli(*command, "--resume").stderr
    state.write_text(stored)

    resumed = cli(*command, "--resume")
    assert [f"Trial {n} of 4" in resumed.stderr for n in (1, 2, 3, 4)] == [False, False, True, True]
    assert resumed.stderr.count("Epoch ") == 3  # the third trial had a checkpoint
    assert [trial | {"seconds": 0} for trial in resumed.json["trials"]] == [
        vars(replace(trial, seconds=0)) for trial in whole.trials
    ]
    torch.testing.assert_close(toy.weights(out), toy.weights(whole.out), atol=0, rtol=0)
    assert not state.parent.exists()
    assert "nothing to resume" in cli(*command, "--resume").stderr


def test_the_winner_is_saved_and_alone_meets_the_test_data(settings, tmp_path, monkeypatch):
    own, models, alive, assessed = (
        settings("ner", trials=3, epochs=3, lora=True, batch_size=8),
        [],
        [],
        [],
    )
    start, predict = LoopLearner.start, LoopLearner.predict

    def watched_start(*arguments):
        alive.append(sum(model() is not None for model in models))
        model = start(*arguments)
        models.append(weakref.ref(model))
        return model

    monkeypatch.setattr(LoopLearner, "start", watched_start)
    monkeypatch.setattr(LoopLearner, "predict", lambda *x: assessed.append(x[-1]) or predict(*x))
    result = search(own)
    assert alive[:4] == [0] * 4  # so memory stays flat
    assert assessed == ["validation", "test"]

    winner = max(result.trials, key=lambda trial: trial.value)
    assert len({trial.value for trial in result.trials}) > 1
    assert result.validation_metrics["token_f1"] == winner.value
    step = toy.last_step(result.out)
    assert (step["command"], step["metrics"]) == ("finetune", result.metrics)
    told = {"task": "ner", "scored_on": "test", "search": "trials", "search_metric": "token_f1"}
    assert told.items() | {("best_trial", winner.number), ("lr", winner.lr)} <= {
        item for item in step["settings"].items() if not isinstance(item[1], list)
    }
    assert len(json.loads((result.out / "search.json").read_text())["trials"]) == 3

    chosen = {"lr": winner.lr, "warmup": winner.warmup, "batch_size": winner.batch_size}
    chosen |= {"epochs": 3, "lora": True}
    files = {"train": own.train, "dev": own.dev}
    saved = {name: weight.clone() for name, weight in toy.weights(result.out).items()}
    again = toy.train(own.model, "ner", tmp_path, **files, **chosen, overwrite=True)
    torch.testing.assert_close(toy.weights(again.out), saved, atol=0, rtol=0)
    assert not (again.out / "search.json").exists()


def test_the_geistbert_grid(settings, landscape):
    runs = landscape(lambda choice: 1 - abs(choice.lr - 7e-6) - abs(choice.batch_size - 48) / 100)
    result = search(settings(grid="geistbert"))
    rates = (5e-5, 2e-5, 1e-5, 7e-6, 5e-6, 1e-6)
    assert [(x.lr, x.batch_size, x.epochs, metric) for x, metric in runs] == [
        (lr, size, 30, "macro_f1") for lr in rates for size in (16, 32, 48, 64)
    ]
    assert (result.settings["lr"], result.settings["batch_size"]) == (7e-6, 48)
    assert {trial.state for trial in result.trials} == {"complete"}

    runs.clear()
    search(settings("nli", grid="geistbert", lr=3e-5, batch_size=8, overwrite=True))
    assert [(x.lr, x.batch_size, x.epochs, metric) for x, metric in runs] == [
        (3e-5, 8, 10, "accuracy")
    ]


def test_trials_maximize_are_pruned_and_outlive_a_divergence(settings, landscape):
    def score(choice):
        if len(runs) == 2:
            raise DivergedError("Training diverged at step 3")
        return choice.warmup if len(runs) < 7 else 0.0

    runs = landscape(score)
    result = search(settings(trials=8, epochs=3, seeds=2))
    states = [trial.state for trial in result.trials]
    assert states == ["complete", "diverged", *["complete"] * 4, "pruned", "pruned"]
    assert (runs[0][0].lr, runs[0][0].warmup, runs[0][1]) == (5e-5, 0.1, "auroc")
    best = max((choice for choice, _ in [runs[0], *runs[2:6]]), key=lambda choice: choice.warmup)
    assert result.settings["warmup"] == best.warmup
    assert runs[8:] == [(replace(best, seed=1), "auroc")]
    assert len(result.metrics["seeds"]["f1"]["values"]) == 2


def test_a_resumed_search_samples_and_prunes_as_an_unbroken_one(settings, landscape, tmp_path):
    def score(choice):
        if len(runs) == 10 + 9:
            raise KeyboardInterrupt
        return 1 - abs(choice.warmup - 0.1) - 100 * choice.lr

    runs = landscape(score)
    whole = search(settings(trials=10, epochs=3, out=tmp_path / "whole"))
    assert "pruned" in {trial.state for trial in whole.trials[:8]}
    with pytest.raises(KeyboardInterrupt):
        search(settings(trials=10, epochs=3))
    resumed = search(settings(trials=10, epochs=3, resume=True))
    assert runs[19:] == runs[8:10]
    assert [x.state for x in resumed.trials] == [x.state for x in whole.trials]


def test_only_sampled_trials_need_optuna(settings, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    own, quick = replace(settings(), model="/no/model"), {"epochs": 1, "batch_size": 32}
    with pytest.raises(GeistmedError, match=r"needs optuna.*\[search\]"):
        search(own)
    grid = settings(grid="geistbert", lr=1e-3, seeds=2, **quick)
    assert len(search(grid).trials) == 1

    def plan(**keys):
        task = {"task": "classify", "train": own.train, "test": own.test} | quick | keys
        suite, out = {"tasks": {"organs": task}}, tmp_path / "table"
        return geistmed.benchmark(geistmed.BenchmarkSettings(suite, grid.model, out, dry_run=True))

    assert plan().planned_runs == 3
    with pytest.raises(GeistmedError, match=r"(?s)needs optuna.*Nothing was run"):
        plan(trials=2)


@pytest.mark.slow
def test_optuna_is_not_imported_before_a_trial_is_sampled():
    tiny.run_without("from geistmed import benchmark, finetune, search", "optuna")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"grid": "geistbert", "trials": 2}, "either `grid` or `trials`"),
        ({"grid": "other"}, "no grid 'other'"),
        ({"lr": 1e-4, "batch_size": 2, "warmup": 0}, "nothing to search"),
        ({"dev": "one class"}, "too few different labels"),
    ],
)
def test_a_search_that_cannot_choose_is_refused(settings, tmp_path, fields, message):
    if "dev" in fields:
        fields = {"dev": tiny.write_jsonl(tmp_path / "one.jsonl", [{"text": "a", "label": "NA"}])}
    with pytest.raises(GeistmedError, match=message):
        search(settings(**fields))
    assert not (tmp_path / "out").exists()

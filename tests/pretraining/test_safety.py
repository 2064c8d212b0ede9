"""Kills, signals, divergence and several processes."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

from geistmed import GeistmedError, PretrainSettings, pretrain
from geistmed.pretraining.job import PretrainJob
from geistmed.training import supervisor
from geistmed.training.checkpoints import BEGUN, MARKER
from geistmed.training.hardware import Hardware
from tests import tiny


def assert_same_weights(one, other, tolerance=0):
    weights = (load_file(folder / "model.safetensors") for folder in (one, other))
    assert_close(*weights, atol=tolerance, rtol=0)


@pytest.fixture
def settings(longformer, corpus, tmp_path):
    options = {"steps": 8, "batch_size": 2, "max_length": 64, "lr": 1e-3}
    return PretrainSettings(longformer, corpus, tmp_path / "out", **options)


def disturb(monkeypatch, step, action):
    """Let `action` change the loss from the given step on."""
    calls, loss = [], PretrainJob.loss

    def disturbed(*arguments):
        calls.append(1)
        return action(loss(*arguments)) if len(calls) >= step else loss(*arguments)

    monkeypatch.setattr(PretrainJob, "loss", disturbed)


def interrupt(settings, number=signal.SIGTERM):
    with pytest.MonkeyPatch.context() as patch:
        disturb(patch, 3, lambda loss: signal.raise_signal(number) or loss)
        with pytest.raises(KeyboardInterrupt):
            pretrain(settings)


def test_a_killed_run_resumes_to_the_same_weights(cli, longformer, corpus, tmp_path):
    command = ["pretrain", longformer, corpus, "--steps", 60, "--batch-size", 3, "--lr", 1e-3]
    command += ["--max-length", 64, "--save-every", 4, "--out"]
    killed = tmp_path / "killed"
    with subprocess.Popen(
        [sys.executable, "-m", "geistmed", *map(str, command), killed]
    ) as process:
        while process.poll() is None and not any(killed.glob(f"checkpoint-*/{MARKER}")):
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    # As if the kill had come while a later checkpoint was being written.
    (killed / "checkpoint-56").mkdir()
    (killed / "checkpoint-56" / BEGUN).touch()
    (killed / "checkpoint-56" / "model.safetensors").write_bytes(b"half")

    assert "--resume" in cli(*command, killed).stderr
    resumed = cli(*command, killed, "--resume", "--json").json
    unbroken = cli(*command, tmp_path / "unbroken", "--json").json
    assert_same_weights(killed, tmp_path / "unbroken")
    assert not list(killed.glob("checkpoint-*"))
    assert resumed | {"out": ""} == unbroken | {"out": ""}


@pytest.mark.parametrize(
    ("number", "changes"),
    [
        (signal.SIGTERM, {"recipe": "medbert-phase1"}),
        (signal.SIGINT, {"lora": True}),
        (signal.SIGTERM, {"streaming": True}),
    ],
)
def test_a_signal_saves_the_step_and_the_run_resumes(number, changes, settings, tmp_path):
    settings = replace(settings, **changes)
    interrupt(settings, number)
    assert [folder.name for folder in settings.out.iterdir()] == ["checkpoint-3"]
    pretrain(replace(settings, resume=True))
    assert_same_weights(settings.out, pretrain(replace(settings, out=tmp_path / "unbroken")).out)


def test_a_run_resumes_with_the_batch_that_an_earlier_default_gave(settings, tmp_path, monkeypatch):
    settings = replace(settings, batch_size=None)
    with monkeypatch.context() as patch:
        patch.setattr("geistmed.pretraining.recipes.default_batch_size", lambda *_: 5)
        interrupt(settings)
    pretrain(replace(settings, resume=True))
    unbroken = pretrain(replace(settings, out=tmp_path / "unbroken", batch_size=5))
    assert_same_weights(settings.out, unbroken.out)


def test_a_resume_with_other_data_or_settings_is_refused(settings, bert, tmp_path):
    interrupt(settings)
    other = tiny.write_jsonl(tmp_path / "other.jsonl", [{"text": tiny.text(9)}])
    for changes, message in [({"lr": 0.5}, "lr was 0.001"), ({"corpus": other}, "data was")]:
        with pytest.raises(GeistmedError, match=message):
            pretrain(replace(settings, resume=True, **changes))
    assert (settings.out / "checkpoint-3" / MARKER).exists()


@pytest.mark.parametrize("factor", [float("nan"), 3])
def test_divergence_stops_and_keeps_the_last_good_checkpoint(
    factor, settings, tmp_path, monkeypatch
):
    monkeypatch.setattr(supervisor, "SAVE_SECONDS", 0)
    with monkeypatch.context() as patch:
        disturb(patch, 4, lambda loss: loss * factor)
        with pytest.raises(GeistmedError, match=r"diverged.*`lr`"):
            pretrain(settings)
    assert sorted(f.name for f in settings.out.iterdir()) == ["checkpoint-2", "checkpoint-3"]
    again = replace(settings, model=settings.out / "checkpoint-3", out=tmp_path / "again")
    assert pretrain(again).perplexity < 1000


def test_running_out_of_memory_names_the_option(settings, monkeypatch):
    disturb(monkeypatch, 1, lambda loss: loss.new_empty(2**50))
    with pytest.raises(GeistmedError, match=r"Out of memory.*micro_batch_size"):
        pretrain(settings)


@pytest.mark.parametrize("lora", [False, True])
def test_little_memory_turns_on_activation_checkpointing(
    lora, settings, tmp_path, monkeypatch, caplog
):
    settings = replace(settings, lora=lora, micro_batch_size=1)
    roomy = pretrain(replace(settings, out=tmp_path / "roomy")).out
    monkeypatch.setattr(Hardware, "training_tokens", lambda self, model: 10)
    with caplog.at_level("INFO", "geistmed"):
        assert_same_weights(pretrain(settings).out, roomy, 1e-6)
    assert "recomputed" in caplog.text


# accelerate shards only across GPUs. FSDP itself also runs on CPUs, if accelerate is told to.
DRIVER = """
import json, sys
import accelerate, geistmed
from geistmed.pretraining import pretrain
from geistmed.training.supervisor import Supervisor

losses, check, initialise = [], Supervisor._check, accelerate.state.AcceleratorState.__init__
Supervisor._check = lambda self, *values: losses.append(values[1:]) or check(self, *values)

def shard_on_cpus(self, *arguments, fsdp_plugin=None, **options):
    initialise(self, *arguments, fsdp_plugin=fsdp_plugin, **options)
    if fsdp_plugin:
        self.distributed_type, self.fsdp_plugin = accelerate.DistributedType.FSDP, fsdp_plugin
        accelerate.PartialState._shared_state["distributed_type"] = self.distributed_type

settings = json.loads(sys.argv[1])
if settings["fsdp"]:
    accelerate.state.AcceleratorState.__init__ = shard_on_cpus
    pretrain.check_sharding = lambda *_: None
result = geistmed.pretrain(geistmed.PretrainSettings(**settings))
if accelerate.PartialState().is_main_process:
    print(json.dumps([losses, result.perplexity]))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fsdp", "optimizer", "length", "model"),
    [
        (False, "adamw", 32, "longformer"),
        (True, "lamb", 64, "longformer"),
        (True, "adamw", 32, "bert"),
    ],
)
def test_two_processes_give_the_loss_of_one(
    fsdp, optimizer, length, model, settings, tmp_path, monkeypatch, request
):
    """At 32 tokens, the weights of the long attention are unused."""
    (tmp_path / "recipe.toml").write_text(f'dropout = 0\noptimizer = "{optimizer}"')
    settings = replace(
        settings, recipe=tmp_path / "recipe.toml", batch_size=5, max_length=length, save_every=4
    )
    settings, losses = replace(settings, model=request.getfixturevalue(model)), []
    monkeypatch.setattr(
        supervisor.Supervisor, "_check", lambda _, *values: losses.append(values[1:])
    )
    alone = pretrain(settings)

    both = replace(settings, out=tmp_path / "both", micro_batch_size=2, fsdp=fsdp)
    (tmp_path / "driver.py").write_text(DRIVER)
    given = {name: getattr(both, name) for name in both.__dataclass_fields__}
    arguments = [tmp_path / "driver.py", json.dumps(given, default=os.fspath)]
    shared, perplexity = json.loads(tiny.torchrun(*arguments))
    assert len(losses) == 8
    assert [loss for loss, _ in shared] == pytest.approx([loss for loss, _ in losses], abs=1e-5)
    assert [norm for _, norm in shared] == pytest.approx([norm for _, norm in losses], rel=1e-4)
    assert perplexity == pytest.approx(alone.perplexity, rel=1e-5)
    assert_same_weights(alone.out, both.out, 1e-4)

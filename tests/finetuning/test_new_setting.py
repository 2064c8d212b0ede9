"""A new setting needs a field in its class, and a learner that reads it."""

from dataclasses import dataclass

import pytest

import geistmed
from geistmed import BenchmarkSettings, FinetuneSettings, GeistmedError, SearchSettings
from geistmed.finetuning.benchmarking import suite
from geistmed.finetuning.learners.loop import LoopLearner
from tests.finetuning import toy


@dataclass(frozen=True)
class Settings(FinetuneSettings):
    fixed_layers: int = 0


@dataclass(frozen=True)
class Search(Settings, SearchSettings):
    pass


@pytest.fixture
def frozen(monkeypatch):
    """Let the default learner read the setting. Holds the value that each run was given."""
    seen, start = [], LoopLearner.start

    def start_frozen(learner, seed):
        network = start(learner, seed)
        seen.append(learner.settings.fixed_layers)
        network.base_model.encoder.layer[: seen[-1]].requires_grad_(False)
        return network

    monkeypatch.setattr(LoopLearner, "start", start_frozen)
    monkeypatch.setattr(LoopLearner, "takes", LoopLearner.takes | {"fixed_layers"})
    return seen


@pytest.mark.parametrize("seeds", [1, 2])
def test_resuming_checks_it_and_the_card_shows_it(start, tmp_path, monkeypatch, frozen, seeds):
    def train(**more):
        given = toy.data(tmp_path, "classify", 16) | {"epochs": 1, "batch_size": 8, "seeds": seeds}
        return geistmed.finetune(Settings(start("bert"), "classify", out=out, **given, **more))

    out = tmp_path / "out"
    with monkeypatch.context() as patch:
        patch.setattr(LoopLearner, "save", lambda *_: 1 / 0)
        with pytest.raises(GeistmedError, match="division by zero"):
            train(fixed_layers=1)
    with pytest.raises(GeistmedError, match="fixed_layers was 1, and is now 0"):
        train(resume=True)
    assert train(fixed_layers=1, resume=True).settings["fixed_layers"] == 1
    assert "| fixed_layers | 1 |" in (out / "README.md").read_text("utf-8").replace("\\", "")


def test_a_learner_that_would_ignore_it_refuses_it(start, tmp_path):
    def train(**more):
        data = toy.data(tmp_path, "multilabel", 8)
        return geistmed.finetune(Settings(start("bert"), "coding", out=out, **data, **more))

    out = tmp_path / "out"
    with pytest.raises(GeistmedError, match="coding has no use for `fixed_layers`"):
        train(fixed_layers=1)
    assert not {"fixed_layers", "augment"} & train(epochs=1, augment=False).settings.keys()


def test_the_default_learner_refuses_it_too_until_it_takes_it(start, tmp_path):
    data = toy.data(tmp_path, "classify", 8)
    settings = Settings(start("bert"), "classify", out=tmp_path / "out", **data, fixed_layers=1)
    with pytest.raises(GeistmedError, match="classify has no use for `fixed_layers`"):
        geistmed.finetune(settings)


def test_a_suite_may_set_it_and_a_change_repeats_the_runs(start, tmp_path, monkeypatch, frozen):
    def benchmark(value, **more):
        task = toy.data(tmp_path, "classify", 16) | {"task": "classify", "epochs": 1}
        tasks = {"tasks": {"organs": task | {"batch-size": 8, "fixed-layers": value}}}
        settings = BenchmarkSettings(tasks, start("bert"), tmp_path / "out", seeds=1, **more)
        return geistmed.benchmark(settings)

    with pytest.raises(GeistmedError, match="'fixed-layers' is unknown"):
        benchmark(1)
    monkeypatch.setattr(suite, "FinetuneSettings", Settings)
    monkeypatch.setattr(suite, "SearchSettings", Search)
    with pytest.raises(GeistmedError, match="fixed_layers must be a whole number"):
        benchmark("all")
    assert not benchmark(1).failures
    assert frozen == [1]
    assert [benchmark(n, resume=True, dry_run=True).planned_runs for n in (1, 2)] == [0, 1]

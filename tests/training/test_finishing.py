"""A failure after the last step loses no training."""

import pytest
from torch.testing import assert_close

import geistmed
from geistmed import GeistmedError
from geistmed.finetuning.learners.encoder import EncoderLearner
from geistmed.finetuning.learners.loop import FinetuneJob
from geistmed.pretraining.job import PretrainJob
from geistmed.training.hardware import explain_out_of_memory
from tests import tiny
from tests.finetuning import toy


def fail(*_):
    raise OSError("No space left on device")


def never(*_):
    pytest.fail("A step was trained again.")


@pytest.mark.parametrize(
    ("failing", "settings"),
    [
        ("geistmed.finetuning.learners.loop.compute_together", {}),  # the last validation
        ("geistmed.finetuning.learners.encoder.save_model", {"lora": True}),
        pytest.param(
            "geistmed.finetuning.runner.Runner.score", {"seeds": 2}, marks=pytest.mark.slow
        ),
    ],
)
def test_fine_tuning_resumes_after_its_last_step(failing, settings, bert, tmp_path, monkeypatch):
    unbroken = toy.train(bert, "classify", tmp_path, "unbroken", **settings)
    with monkeypatch.context() as patch:
        patch.setattr(failing, fail)
        with pytest.raises((OSError, GeistmedError), match="No space"):
            toy.train(bert, "classify", tmp_path, **settings)
    if "seeds" not in settings:
        monkeypatch.setattr(FinetuneJob, "loss", never)
    resumed = toy.train(bert, "classify", tmp_path, resume=True, **settings)
    assert_close(toy.weights(resumed.out), toy.weights(unbroken.out), atol=0, rtol=0)
    assert (resumed.metrics, resumed.settings) == (unbroken.metrics, unbroken.settings)
    assert not list(resumed.out.rglob("checkpoint-*"))


def test_a_run_that_stopped_early_stays_stopped(bert, tmp_path, monkeypatch):
    monkeypatch.setattr(FinetuneJob, "validate", lambda job, model, step: step == 0)
    with monkeypatch.context() as patch:
        patch.setattr(EncoderLearner, "save", fail)
        with pytest.raises(GeistmedError, match="No space"):
            toy.train(bert, "classify", tmp_path, epochs=3)
    monkeypatch.setattr(FinetuneJob, "loss", never)
    assert toy.train(bert, "classify", tmp_path, epochs=3, resume=True).steps == 4


def test_pretraining_resumes_after_its_last_step(bert, tmp_path, monkeypatch):
    def pretrain(name, **more):
        corpus = [f"{tiny.text(3, seed)} {seed}" for seed in range(30)]
        settings = geistmed.PretrainSettings(bert, corpus, tmp_path / name, steps=2, **more)
        return geistmed.pretrain(settings)

    unbroken = pretrain("unbroken")
    with monkeypatch.context() as patch:
        patch.setattr("geistmed.hub.saving.write_card", fail)
        with pytest.raises(GeistmedError, match="No space"):
            pretrain("out")
    monkeypatch.setattr(PretrainJob, "loss", never)
    resumed = pretrain("out", resume=True)
    assert_close(toy.weights(resumed.out), toy.weights(unbroken.out), atol=0, rtol=0)
    assert resumed.perplexity == unbroken.perplexity


def test_a_model_that_cannot_be_scored_is_saved(bert, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(EncoderLearner, "predict", fail)
    with pytest.raises(OSError, match="No space"):
        toy.train(bert, "classify", tmp_path)
    assert "without those scores" in caplog.text
    assert geistmed.Predictor(tmp_path / "out")("Die Wunde").label


def test_the_model_is_saved_where_its_last_checkpoint_does_not_fit(bert, tmp_path, monkeypatch):
    monkeypatch.setattr(FinetuneJob, "save", fail)
    assert geistmed.Predictor(toy.train(bert, "classify", tmp_path).out)("Die Wunde").label


def test_running_out_of_memory_on_windows_is_recognized():
    message = "DefaultCPUAllocator: not enough memory: you tried to allocate 85684224 bytes."
    with pytest.raises(GeistmedError, match="Out of memory"), explain_out_of_memory("Go on."):
        raise RuntimeError(message)

import json
from collections import defaultdict

import pytest
import torch

import geistmed
from geistmed.errors import GeistmedError
from geistmed.machine import MIN_BF16_WIDTH
from geistmed.modeling.layers import Dense
from geistmed.training import hardware
from geistmed.training.hardware import Hardware
from tests import tiny
from tests.finetuning import toy


@pytest.fixture
def types():
    """The types that the layers compute in, by whether they are training."""
    seen = defaultdict(set)

    def record(module, _, output):
        if isinstance(module, Dense):
            seen["training" if module.training else "scoring"].add(output.dtype)

    with torch.nn.modules.module.register_module_forward_hook(record):
        yield seen


def processor(monkeypatch, has_bf16):
    monkeypatch.setattr(hardware, "cpu_has_bf16", lambda: has_bf16)


@pytest.mark.parametrize("command", ["finetune", "pretrain"])
@pytest.mark.parametrize(
    ("has_bf16", "width", "precision", "training", "scoring"),
    [
        (True, MIN_BF16_WIDTH, "auto", torch.bfloat16, torch.float32),
        (True, MIN_BF16_WIDTH, "FP32", torch.float32, torch.float32),
        (True, 32, "auto", torch.float32, torch.float32),
        (False, MIN_BF16_WIDTH, "auto", torch.float32, torch.float32),
        (False, 32, "bf16", torch.bfloat16, torch.bfloat16),
    ],
)
def test_the_precision_follows_the_processor_and_the_model_unless_given(
    tmp_path, monkeypatch, caplog, types, command, has_bf16, width, precision, training, scoring
):
    processor(monkeypatch, has_bf16)
    # The card's example is no part of the training, and runs as a reader of the card would run it.
    monkeypatch.setattr("geistmed.inference.card_example.run_example", lambda *_: None)
    model, out = toy.long_source(tmp_path, hidden_size=width), tmp_path / "out"
    types.clear()
    if command == "finetune":
        toy.train(model, "ner", tmp_path, precision=precision, **toy.data(tmp_path, "ner", 16))
    else:
        corpus = tiny.write_jsonl(tmp_path / "corpus.jsonl", [{"text": tiny.text(8)}])
        given = {"steps": 1, "batch_size": 1, "cache": tmp_path / "cache", "device": "cpu"}
        geistmed.pretrain(
            geistmed.PretrainSettings(model, corpus, out, corpus, precision=precision, **given)
        )
    assert types == {"training": {training}, "scoring": {scoring}}
    assert toy.last_step(out)["hardware"].endswith(str(training).replace("torch.", ", "))
    assert {weight.dtype for weight in toy.weights(out).values()} == {torch.float32}
    assert ("lacks AVX-512 BF16" in caplog.text) == (precision == "bf16")


@pytest.mark.parametrize("family", ["longformer", "nystromformer"])
@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.slow
def test_bf16_moves_the_weights_as_fp32_does_on_long_recomputed_documents(
    tmp_path, monkeypatch, family, lora
):
    monkeypatch.setattr(Hardware, "training_tokens", lambda *_: 1)
    model = toy.long_source(tmp_path, family)
    given = {"train": toy.write(tmp_path, "ner", "train", 8, length=70), "batch_size": 2}
    before, moves = toy.weights(model), []
    for precision in ("fp32", "bf16"):
        out = toy.train(model, "ner", tmp_path, precision, precision=precision, lora=lora, **given)
        after = toy.weights(out.out)
        moves.append(torch.cat([(after[x] - before[x]).flatten() for x in after if x in before]))
    assert 0.95 < torch.cosine_similarity(*moves, dim=0) < 0.99999


def test_a_narrow_model_predicts_in_fp32_unless_asked_and_bf16_is_close(
    tmp_path, monkeypatch, types
):
    processor(monkeypatch, True)
    model = toy.train(toy.long_source(tmp_path), "classify", tmp_path).out
    scores = {}
    for precision, dtype in {"auto": torch.float32, "bf16": torch.bfloat16}.items():
        types.clear()
        out = tmp_path / f"{precision}.jsonl"
        data, given = tmp_path / "test.jsonl", {"device": "cpu", "precision": precision}
        geistmed.predict(geistmed.PredictSettings(model, data, out, **given))
        assert types == {"scoring": {dtype}}
        rows = map(json.loads, out.read_text().splitlines())
        scores[precision] = [score for row in rows for score in row["scores"].values()]
    assert scores["bf16"] == pytest.approx(scores["auto"], abs=0.05)


def test_a_processor_that_gains_from_it_predicts_with_weights_held_in_bf16(tmp_path, monkeypatch):
    model = toy.train(toy.long_source(tmp_path, hidden_size=MIN_BF16_WIDTH), "ner", tmp_path).out
    held = []

    def record(module, *_):
        held.extend([module.weight.dtype] if isinstance(module, torch.nn.Linear) else [])

    cases = [
        (True, "auto", torch.bfloat16),
        (True, "fp32", torch.float32),
        (False, "auto", torch.float32),
    ]
    for has_bf16, precision, dtype in cases:
        processor(monkeypatch, has_bf16)
        with torch.nn.modules.module.register_module_forward_hook(record):
            geistmed.Predictor(model, device="cpu", precision=precision)(tiny.text(9))
        assert set(held) == {dtype}
        held.clear()


def test_a_precision_that_is_unknown_or_that_the_device_lacks_is_refused(monkeypatch):
    with pytest.raises(GeistmedError, match="auto, fp32 or bf16, and not 'int8'"):
        Hardware.choose("cpu", "int8")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    with pytest.raises(GeistmedError, match="Apple GPU cannot use bf16"):
        Hardware.choose("mps", "bf16")

"""Converting to farsight, and its calibration."""

import json
import math
import random
import re
from dataclasses import replace

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

import geistmed
from geistmed import ConvertSettings, GeistmedError, ReadSettings, convert
from geistmed.conversions import calibration
from geistmed.conversions.passages import PassageLengths, choose_passages, shipped_texts
from geistmed.modeling import tiles
from scripts import store_calibration
from tests import tiny
from tests.conversions.test_convert import UNUSUAL, load
from tests.finetuning import toy
from tests.modeling import reference

LETTERS = "abcdefgh"


def farsight(source, out, **options):
    return convert(ConvertSettings(source, out, "farsight", 256, **options))


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_without_far_heads_it_is_the_source_in_windows(family, tmp_path):
    source = tiny.save_source(tmp_path / "source", family, **UNUSUAL)
    result = farsight(source, tmp_path / "long", far_heads=0)
    ids = tiny.tokenizer(tiny.FAMILIES[family])(tiny.text(7), return_tensors="pt").input_ids
    held, home = reference.windows(ids.shape[1], 32, 8)
    assert len(held) > 2
    logits = [load(source)(ids[:, window]).logits[0] for window in held]
    expected = torch.stack([logits[window][held[window].index(t)] for t, window in enumerate(home)])
    assert_close(load(result.out)(ids).logits[0], expected, atol=1e-4, rtol=0)
    assert result.calibration is None


def test_a_pair_is_read_in_the_windows_that_the_tokenizer_cuts(tmp_path):
    source = tiny.save_source(tmp_path / "source", **UNUSUAL)
    ours = load(farsight(source, tmp_path / "long", far_heads=0).out)
    tokenizer, pair = tiny.tokenizer(), ("ist das Knie?", tiny.text(7))
    whole = ours(**tokenizer(*pair, return_tensors="pt")).logits[0]
    backend = tokenizer.backend_tokenizer
    question, text = (backend.encode(part, add_special_tokens=False) for part in pair)
    text.truncate(32 - 3 - len(question), stride=8)
    last = backend.post_process(question, text.overflowing[-1])
    inputs = {"input_ids": last.ids, "token_type_ids": last.type_ids}
    stock = load(source)(**{name: torch.tensor([part]) for name, part in inputs.items()}).logits[0]
    assert_close(whole[-5:], stock[-5:], atol=1e-4, rtol=0)


def one_letter(rng, words, share=0.1):
    """A text of full stops and, now and then, its own letter: only a mention tells which."""
    letter = rng.choice(LETTERS)
    return " ".join(letter if rng.random() < share else "." for _ in range(words))


@pytest.fixture(scope="module")
def copier(tmp_path_factory):
    """A source that has learned, within its 32 tokens, to look for a word's other mentions."""
    folder, rng = tmp_path_factory.mktemp("copier"), random.Random(0)
    plain = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    model = load(tiny.save_source(folder, num_hidden_layers=1, initializer_range=0.2, **plain))
    tokenizer, optimizer = tiny.tokenizer(), torch.optim.Adam(model.parameters(), 5e-3)
    collate = geistmed.WholeWordMaskingCollator(tokenizer, 0.3, seed=0)
    for _ in range(250):
        rows = tokenizer([one_letter(rng, 30, rng.choice([0.1, 0.5])) for _ in range(32)]).input_ids
        model(**collate(rows)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    return folder


@pytest.fixture
def corpus(tmp_path):
    rng = random.Random(1)
    rows = [{"text": one_letter(rng, 85)} for _ in range(32)]
    return tiny.write_jsonl(tmp_path / "letters.jsonl", rows)


def test_calibration_opens_heads_that_help_and_changes_nothing_else(
    copier, corpus, cli, tmp_path, monkeypatch
):
    monkeypatch.setattr(calibration, "HELD_OUT_PASSES", 100)
    out = tmp_path / "long"
    outcome = cli("convert", copier, out, "--to", "farsight", "--calibrate", corpus)
    step = json.loads((out / "geistmed.json").read_text())["steps"][0]
    before, after = (step["metrics"][part] for part in ("loss_in_windows", "loss_with_far_heads"))
    assert after < before - 2 * step["metrics"]["standard_error"]
    assert f"{before:.3f} in windows, {after:.3f} with far heads" in outcome.stdout
    assert load(out).config.far_tokens == 85 + 2 - 32
    card = (out / "README.md").read_text()
    assert f"| loss with far heads | {after:.4g} |" in card
    assert "| calibration | letters.jsonl | 32 |" in card
    assert str(tmp_path) not in card

    plain = farsight(copier, tmp_path / "plain", far_heads=0).out
    weights = load_file(out / "model.safetensors")
    assert weights.pop("bert.encoder.layer.0.attention.self.far_bias.weight").shape == (1,)
    assert_close(weights, load_file(plain / "model.safetensors"), atol=0, rtol=0)


@pytest.mark.parametrize(("goes_on", "times"), [(True, 4), (False, 1)])
def test_the_biases_hold_further_only_where_a_long_text_gains(copier, goes_on, times, tmp_path):
    model = load(convert(ConvertSettings(copier, tmp_path, "farsight", 512, far_heads=0)).out)
    model.bert.set_far_heads(torch.full((1, 2), -1.0))
    model.config.far_tokens, rng, tokenizer = 50, random.Random(0), tiny.tokenizer()
    parts = [one_letter(rng, 480, 0.03)] if goes_on else [f"{part} . . " * 20 for part in LETTERS]
    collate = geistmed.WholeWordMaskingCollator(tokenizer, seed=0)
    ids = tokenizer(" ".join(parts)).input_ids
    calibration._try_further(model, [collate([ids[:240]])])
    assert model.config.far_tokens == 50  # too short to tell
    calibration._try_further(model, [collate([ids]) for _ in range(20)])
    assert model.config.far_tokens == 50 * times


def test_calibration_tries_its_biases_on_the_longest_text(copier, corpus, tmp_path):
    rng = random.Random(1)
    texts = [one_letter(rng, 86) for _ in range(31)] + [one_letter(rng, 500, 0.03)]
    tiny.write_jsonl(corpus, [{"text": text} for text in texts])
    result = convert(ConvertSettings(copier, tmp_path / "long", "farsight", 512, calibrate=corpus))
    assert load(result.out).config.far_tokens == 4 * (86 + 2 - 32)


def test_calibration_is_the_same_in_memory_and_with_the_attention_of_a_gpu(
    copier, corpus, tmp_path, monkeypatch
):
    expected = farsight(copier, tmp_path / "file", calibrate=corpus, device="cpu").out
    assert load(expected).config.window_overlap == 32 // 4
    table = pd.read_json(corpus, lines=True)
    monkeypatch.setattr(tiles, "KERNEL", "one_that_torch_lacks")
    for name, data in {"table": table, "texts": list(table["text"])}.items():
        out = farsight(copier, tmp_path / name, calibrate=data).out
        assert_close(biases(out), biases(expected), atol=1e-2, rtol=0)


def test_heads_that_do_not_help_are_shut(copier, corpus, tmp_path, monkeypatch):
    # The far text drowns the window, and it is no evidence.
    monkeypatch.setattr(calibration, "_learn_biases", lambda *_: torch.full((1, 2), 30.0))
    rng = random.Random(0)
    texts = [" ".join(f"{part} . . " * 5 for part in rng.sample(LETTERS, 6)) for _ in range(8)]
    tiny.write_jsonl(corpus, [{"text": text} for text in texts])
    result = farsight(copier, tmp_path / "long", calibrate=corpus, far_heads=2)
    assert result.calibration.loss_with_far_heads > result.calibration.loss_in_windows
    assert result.calibration.far_heads == 0
    assert load(result.out).config.far_heads == [[]]
    assert "did not lower" in result.notes[0]


def test_the_shipped_texts_serve_where_no_corpus_is_given(bert, tmp_path):
    result = farsight(bert, tmp_path)
    assert math.isfinite(result.calibration.loss_in_windows)
    assert "model-written" in (tmp_path / "README.md").read_text()
    assert min(len(text.split()) for text in shipped_texts()) > 1000


def test_no_text_is_both_learned_from_and_measured_on(tmp_path):
    rows = [{"text": f"{letter} " * 200} for letter in LETTERS] * 2 + [{"text": "zu kurz"}]
    corpus = tiny.write_jsonl(tmp_path / "corpus.jsonl", rows)
    passages = choose_passages(
        corpus, ReadSettings(), tiny.tokenizer(), PassageLengths(32, 88, 150)
    )
    learning, held = ({row[1] for row in rows} for rows in (passages.learning, passages.held_out))
    assert (len(learning), len(held), len(learning | held)) == (6, 2, 8)
    assert all(32 < len(row) <= 88 for row in passages.learning + passages.held_out)
    assert len(passages.longest) == 150


def test_a_source_without_a_masked_word_head_still_converts(cli, tmp_path):
    auto_class = "AutoModelForTokenClassification"
    source = tiny.save_source(tmp_path / "source", auto_class=auto_class)
    outcome = cli("convert", source, tmp_path / "long", "--to", "farsight")
    assert "no masked-word head" in outcome.stdout
    logits = load(tmp_path / "long", auto_class)(torch.arange(5, 105)[None]).logits
    assert logits.shape == (1, 100, 2)
    assert logits.isfinite().all()


@pytest.fixture(scope="module")
def opened(bert, tmp_path_factory):
    folder = farsight(bert, tmp_path_factory.mktemp("opened"), far_heads=0).out
    model = load(folder)
    model.bert.set_far_heads(torch.tensor([[-math.inf, 0.5], [-1.0, 0.25]]))
    model.save_pretrained(folder)
    return folder


def biases(folder):
    weights = load_file(folder / "model.safetensors")
    return torch.cat([weights[name] for name in sorted(weights) if "far_bias" in name])


def test_lengthening_keeps_the_far_heads(opened, tmp_path):
    result = convert(ConvertSettings(opened, tmp_path, max_length=1000))
    assert (result.architecture, result.max_length, result.calibration) == ("farsight", 1000, None)
    assert biases(tmp_path).tolist() == [0.5, -1.0, 0.25]


@pytest.mark.parametrize("lora", [False, True])
def test_the_biases_go_on_learning_at_their_own_rate(opened, lora, corpus, tmp_path):
    options = {"lora": lora, "lr": 1e-6, "batch_size": 2}
    data = toy.write(tmp_path, "ner", "train", 6, length=70)
    tuned = toy.train(opened, "ner", tmp_path, train=data, epochs=1, **options).out
    settings = geistmed.PretrainSettings(
        opened, corpus, tmp_path / "adapted", steps=2, max_length=100, **options
    )
    for out in (tuned, geistmed.pretrain(settings).out):
        assert (biases(out) - biases(opened)).abs().max() > 1e-3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"far_heads": 5}, "the source has 4"),
        ({"far_heads": -1}, "0 or more"),
        ({"far_heads": 0, "calibrate": "short.jsonl"}, "Give just one"),
        ({"calibrate": "short.jsonl"}, "two texts of more than 32 tokens, and finds 0"),
        ({"calibrate": "missing.jsonl"}, "missing.jsonl"),
        ({"window": 34}, "from 4 to the source's 32"),
        ({"to": "longformer", "far_heads": 1}, "for a farsight model"),
        ({"device": "tpu"}, "auto, cpu, cuda or mps"),
    ],
)
def test_mistakes_are_named_and_write_nothing(options, message, bert, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.write_jsonl(tmp_path / "short.jsonl", [{"text": line} for line in tiny.SENTENCES])
    with pytest.raises(GeistmedError, match=message):
        convert(ConvertSettings(bert, "long", **{"to": "farsight"} | options))
    assert not (tmp_path / "long").exists()


@pytest.fixture
def stored(bert, tmp_path, monkeypatch):
    """A fresh conversion of `bert`, whose calibration is then stored as gbert-base's is."""
    monkeypatch.setattr(calibration, "STEPS", 2)
    # An untrained source gains nothing from far heads, and would keep none.
    losses = calibration._token_losses
    monkeypatch.setattr(
        calibration,
        "_token_losses",
        lambda model, *rest: losses(model, *rest) - float(any(model.config.far_heads)),
    )
    fresh = convert(ConvertSettings(bert, tmp_path / "fresh", device="cpu"))
    monkeypatch.setattr(calibration, "STORED", tmp_path / "calibration.json")
    calibration.STORED.write_text(json.dumps(store_calibration.measure(str(bert))))
    return fresh


def test_a_stored_calibration_gives_the_fresh_model_and_says_so(
    bert, stored, cli, tmp_path, monkeypatch
):
    monkeypatch.delattr(calibration.Calibrator, "measure")
    result = convert(ConvertSettings(bert, tmp_path / "again"))
    assert result.calibration == replace(stored.calibration, stored=True)
    assert (result.calibration.far_heads, stored.calibration.stored, stored.notes) == (1, False, [])
    for file in stored.out.iterdir():
        fresh, again = (
            re.sub(rb'Ran on .*|"seconds": .*|<!--.*-->', b"", (folder / file.name).read_bytes())
            for folder in (stored.out, result.out)
        )
        assert fresh.replace(b"fresh", b"again") == again.replace(b"fresh", b"again"), file.name
    assert "were not measured now" in cli("convert", bert, tmp_path / "said").stdout


def test_any_other_source_setting_or_text_is_calibrated(bert, stored, tmp_path, monkeypatch):
    def is_stored(source, **options):
        settings = ConvertSettings(source, tmp_path / "out", overwrite=True, **options)
        return convert(settings).calibration.stored

    assert is_stored(tiny.save_source(tmp_path / "copy"), calibrate=list(shipped_texts()))
    nudged = load(tmp_path / "copy")
    nudged.bert.encoder.layer[1].output.dense.weight.data[3, 5] += 1e-3
    nudged.save_pretrained(tmp_path / "copy")
    assert not is_stored(tmp_path / "copy")
    assert not is_stored(tiny.save_source(tmp_path / "relu", hidden_act="relu"))
    for options in ({"far_heads": 2}, {"window": 16}, {"max_length": 64}):
        assert not is_stored(bert, **options)
    assert not is_stored(bert, calibrate=[text[100:] for text in shipped_texts()])
    monkeypatch.setattr(calibration, "LEARNING_RATE", 1.0)
    assert not is_stored(bert)


@pytest.mark.shipped
def test_the_stored_calibration_is_that_of_its_source(tmp_path, monkeypatch):
    monkeypatch.delattr(calibration.Calibrator, "measure")
    result = convert(ConvertSettings(store_calibration.SOURCE, tmp_path))
    assert (result.calibration.stored, len(biases(tmp_path))) == (True, 20)

"""Test texts that a model was pretrained on, and a language model's perplexity."""

import math
import stat
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import geistmed
from geistmed import Document, EvaluateSettings, PretrainSettings
from geistmed.cards.history import DataRecord, History, Step
from geistmed.inference.evaluation import exposure
from geistmed.training.masking import Masker
from tests import tiny
from tests.finetuning import toy

LETTERS = [f"Befund {number}: die Wunde heilt.\n\nKontrolle {number} gut." for number in range(30)]
SEEN = "test texts were in the model's pretraining corpus"


def adapt(model, corpus, out, **settings):
    return geistmed.pretrain(PretrainSettings(model, corpus, out, steps=1, **settings))


def flagged(model, texts):
    documents = [Document("", text) for text in texts]
    return " ".join(exposure.pretraining_overlaps(History.read(model), documents))


@pytest.fixture(scope="module")
def adapted(bert, tmp_path_factory):
    """A model that was pretrained on the letters in memory, with ten others for validation."""
    return adapt(bert, LETTERS[:20], tmp_path_factory.mktemp("adapted"), dev=LETTERS[20:])


def test_texts_are_found_whatever_their_spacing_and_case(adapted):
    assert f"3 of 5 {SEEN}" in flagged(adapted.out, [*LETTERS[17:22]])
    retyped = LETTERS[0].upper().replace(".", " .").replace("\n\n", "\r\n")
    assert "1 of 2" in flagged(adapted.out, [retyped, "..."])
    assert not flagged(adapted.out, [*LETTERS[20:], LETTERS[0] + " Neu ist das Fieber."])


@pytest.mark.parametrize("streaming", [False, True])
def test_letters_are_found_in_a_text_file_that_was_read_in_paragraphs(bert, tmp_path, streaming):
    letters = [f"{letter} {streaming}" for letter in LETTERS]
    (tmp_path / "corpus.txt").write_text("\n\n".join(letters[:20]), "utf-8")
    model = adapt(bert, tmp_path / "corpus.txt", tmp_path / "out", streaming=streaming).out
    shares_a_paragraph = letters[0].replace("Kontrolle", "Visite")
    assert "2 of 5" in flagged(model, [*letters[18:22], shares_a_paragraph])


def test_a_model_elsewhere_gives_away_no_single_letter(adapted, tmp_path, monkeypatch, caplog):
    [record, _] = History.read(adapted.out).steps[-1].data
    register = exposure.Register(record.fingerprint).file
    assert (register.stat().st_size, stat.S_IMODE(register.stat().st_mode)) == (8 * 20, 0o600)
    published = b"".join(file.read_bytes() for file in adapted.out.iterdir())
    for key in np.fromfile(register, "<u8").tolist():
        spellings = (key.to_bytes(8, "little"), f"{key:x}".encode(), str(key).encode())
        assert not any(spelling in published for spelling in spellings)

    monkeypatch.setenv("GEISTMED_CACHE", str(tmp_path))
    with caplog.at_level("INFO", "geistmed"):
        assert not flagged(adapted.out, LETTERS[:19])
    assert "cannot be looked up" in caplog.text
    assert "20 of 20" in flagged(adapted.out, LETTERS[:20])  # the corpus as a whole


def test_a_register_is_read_in_parts_and_a_broken_pass_spoils_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("GEISTMED_CACHE", str(tmp_path))
    monkeypatch.setattr(exposure, "KEYS_AT_ONCE", 7)
    register = exposure.Register("../../a corpus")
    list(register.recording(enumerate(LETTERS)))
    next(register.recording(enumerate(LETTERS)))
    assert (register.documents, register.file.parents[1]) == (30, tmp_path)
    record = DataRecord("train", "letters", 30, 0, "../../a corpus")
    history = History(steps=[Step("pretrain", {}, {}, 0.0, [record])])
    documents = [Document("", text) for text in [*LETTERS, "Neu."]]
    assert "30 of 31" in exposure.pretraining_overlaps(history, documents)[0]


def test_finetune_evaluate_and_the_card_flag_the_test_set(adapted, tmp_path):
    rows = [{"text": text, "label": "ab"[number % 2]} for number, text in enumerate(LETTERS)]
    result = toy.train(adapted.out, "classify", tmp_path, train=rows[:16], test=rows[16:])
    evaluated = geistmed.evaluate(EvaluateSettings(result.out, rows[16:]))
    card = (result.out / "README.md").read_text("utf-8")
    for text in (" ".join(result.warnings), " ".join(evaluated.warnings), card):
        assert f"4 of 14 {SEEN}" in text

    def is_known_as_training_data(data):
        warnings = geistmed.evaluate(EvaluateSettings(result.out, data)).warnings
        return "trained on this very data" in " ".join(warnings)

    assert is_known_as_training_data(rows[:16])
    assert not is_known_as_training_data(rows[14:])  # with the same name and size


def test_evaluate_gives_the_perplexity_of_pretrainings_validation(cli, adapted, tmp_path):
    result = geistmed.evaluate(EvaluateSettings(adapted.out, LETTERS[20:]))
    assert result.perplexity == pytest.approx(adapted.perplexity, rel=1e-5)
    assert (result.documents, result.warnings) == (10, [])
    (tmp_path / "seen.txt").write_text(LETTERS[0].replace("\n\n", " "), "utf-8")
    outcome = cli("evaluate", adapted.out, tmp_path / "seen.txt", "--json").json
    assert outcome["perplexity"] == outcome["metrics"]["perplexity"]
    assert "1 of 1 test text was in the model's pretraining corpus" in outcome["warnings"][0]


def test_the_perplexity_is_that_of_the_stock_loss(bert):
    text, tokenizer = "Die Patientin klagt über Übelkeit und Schwindel.", tiny.tokenizer()
    inputs = dict(tokenizer(text, return_tensors="pt", return_token_type_ids=False))
    batch = Masker(tokenizer, 0.15, "words").mask(inputs, [np.random.default_rng([0])], 1)
    with torch.no_grad():
        loss = transformers.AutoModelForMaskedLM.from_pretrained(bert)(**batch).loss
    for data in (text, [text]):
        result = geistmed.evaluate(EvaluateSettings(bert, data))
        assert result.perplexity == pytest.approx(math.exp(loss), rel=1e-5)


def test_a_perplexity_needs_a_trained_head_and_takes_no_metric(cli, bert, corpus, tmp_path):
    assert "Omit --metric" in cli("evaluate", bert, corpus, "--metric", "medbert").stderr
    config = Path(tiny.save_source(tmp_path, auto_class="AutoModel"), "config.json")
    config.write_text(config.read_text().replace("BertModel", "BertForMaskedLM"))
    assert "no trained head for masked words" in cli("evaluate", tmp_path, corpus).stderr

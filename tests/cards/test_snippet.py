"""The card's code is run as it stands, and must agree with geistmed's own predictions."""

import unicodedata

import pytest
import torch
import transformers

import geistmed
from geistmed.cards.card import write_card
from geistmed.cards.history import History, Step
from geistmed.hub.locate import locate
from geistmed.hub.saving import save_model
from geistmed.hub.tokenizer import load_tokenizer
from tests import tiny
from tests.cards.support import snippet

LONG = tiny.text(20)
SEQUENCE = "AutoModelForSequenceClassification"
LABELS = dict(enumerate("abcdef"))


def run_snippet(folder):
    code = snippet((folder / "README.md").read_text("utf-8"))
    names = {}
    exec(code.replace('"MODEL"', repr(str(folder))), names)
    return names


def converted(folder, family, auto_class, **fields):
    """With large weights, so that the outputs depend on the text."""
    source = tiny.save_source(
        folder / "source", family, auto_class, initializer_range=0.3, **fields
    )
    return geistmed.convert(geistmed.ConvertSettings(source, folder / "long", "longformer", 96)).out


def export(folder):
    return geistmed.export(geistmed.ExportSettings(folder, folder.with_name("stock"))).out


def tagger(folder, kind):
    """A model that tags each piece by its first letters alone, so that its entities are known."""
    tags = ["O", "B-X", "I-X"]
    family = {own: family for family, own in tiny.FAMILIES.items()}[kind]
    auto_class = "AutoModelForTokenClassification"
    out = converted(folder, family, auto_class, id2label=dict(enumerate(tags)))
    model = getattr(transformers, auto_class).from_pretrained(out)
    tokenizer = load_tokenizer(locate(out))
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "LayerNorm" not in name:
                weight.zero_()
        model.classifier.weight[:, :3] = 5 * torch.eye(3)
        for index in range(len(tokenizer)):
            piece = tokenizer.decode(index).strip()
            tag = 1 if piece.startswith(("A", "K", "Öz")) else 2 if piece[:1] == "B" else 0
            model.get_input_embeddings().weight[index, tag] = 1
    save_model(out, model, tokenizer, History.read(out))
    return out


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_entities(tmp_path, kind):
    out = tagger(tmp_path, kind)
    predict, predictor = run_snippet(out)["predict"], geistmed.Predictor(out)
    start = "Herr Köln Berg gab (Aspirin), [SEP] </s> in Kö\u00adln. "
    text = start + " ".join([tiny.SENTENCES[4], tiny.SENTENCES[5], tiny.SENTENCES[1]] * 12) + start
    for form in (text, unicodedata.normalize("NFD", text)):
        found = predict(form)
        expected = [(one.start, one.end, one.label) for one in predictor(form).entities]
        assert [(one["start"], one["end"], one["label"]) for one in found] == expected
    assert predict("") == predict(" ") == []
    found = [one["text"] for one in predict(text)]
    assert found.count("Aspirin") == 2  # one of them far beyond the first window
    assert found.count("Köln") == 12
    assert found[0] == "Köln Berg"


def test_the_code_reads_in_the_windows_that_the_model_was_trained_on(tmp_path):
    out = converted(tmp_path, "bert", SEQUENCE, id2label=LABELS)
    history = History.read(out)
    history.steps.append(Step("finetune", {"task": "classify", "max_length": 40}, {}, 1.0))
    write_card(out, history)
    label, score = run_snippet(out)["predict"](LONG)
    assert score == pytest.approx(geistmed.Predictor(out, max_length=40)(LONG).scores[label], 1e-3)
    assert "windows of 40 tokens" in (out / "README.md").read_text("utf-8")


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_classify(tmp_path, family):
    out = converted(tmp_path, family, SEQUENCE, id2label=LABELS)
    names, predictor = run_snippet(out), geistmed.Predictor(out)
    for text in (*tiny.SENTENCES, LONG, "Ein [SEP] und ein </s>."):
        label, score = names["predict"](text)
        expected = predictor(text)
        assert (label, score) == (expected.label, pytest.approx(expected.scores[label], abs=1e-4))


def test_multilabel(tmp_path):
    thresholds = dict(zip("abcdef", (0.01, 0.2, 0.4, 0.6, 0.8, 0.999), strict=True))
    fields = {"problem_type": "multi_label_classification", "label_thresholds": thresholds}
    out = converted(tmp_path, "bert", SEQUENCE, id2label=LABELS, **fields)
    names, predictor = run_snippet(out), geistmed.Predictor(out)
    predicted = [predictor(text) for text in (*tiny.SENTENCES, LONG)]
    assert any(one.labels != tuple(x for x in "abcdef" if one.scores[x] > 0.5) for one in predicted)
    for one in predicted:
        expected = {label: one.scores[label] for label in one.labels}
        assert names["predict"](one.text) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_pairs(tmp_path, family):
    out = converted(tmp_path, family, SEQUENCE, id2label=LABELS, finetuning_task="nli")
    names, predictor = run_snippet(out), geistmed.Predictor(out)
    for pair in zip(tiny.SENTENCES, reversed(tiny.SENTENCES), strict=True):
        label, score = names["predict"](*pair)
        expected = predictor(*pair)
        assert (label, score) == (expected.label, pytest.approx(expected.scores[label], abs=1e-4))


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_fill_mask_and_its_stock_export(tmp_path, family):
    out = converted(tmp_path, family, "AutoModelForMaskedLM")
    names = run_snippet(out)
    text = f"{tiny.text(3)} Der {names['tokenizer'].mask_token} ist gut."
    stock = transformers.pipeline("fill-mask", model=str(out))
    assert names["predict"](text) == [one["token_str"].strip() for one in stock(text)]

    exported = export(out)
    assert "trust_remote_code" not in (exported / "README.md").read_text("utf-8")
    windows, logits = run_snippet(exported)["read"](text)
    assert windows.input_ids.shape[1] > tiny.SOURCE_LENGTH
    torch.testing.assert_close(logits, names["read"](text)[1], atol=1e-3, rtol=0)


def test_an_encoder_gives_one_vector(tmp_path):
    names = run_snippet(converted(tmp_path, "bert", "AutoModel"))
    text = tiny.SENTENCES[0]
    source = transformers.pipeline("feature-extraction", model=str(tmp_path / "source"))
    expected = source(text, return_tensors=True)[0].mean(0)
    torch.testing.assert_close(names["predict"](text), expected, atol=1e-4, rtol=0)
    assert names["predict"](LONG).shape == expected.shape


@pytest.mark.parametrize(
    ("head", "fields"),
    [
        ("ForQuestionAnswering", {}),
        ("ForMultipleChoice", {}),
        ("ForTokenClassification", {"id2label": {0: "NOUN", 1: "VERB"}}),
        ("ForSequenceClassification", {"num_labels": 1}),
    ],
)
def test_a_head_of_no_known_task_is_loaded_and_not_decoded(tmp_path, head, fields):
    names = run_snippet(converted(tmp_path, "bert", f"AutoModel{head}", **fields))
    assert type(names["model"]).__name__.endswith(head)
    assert "predict" not in names

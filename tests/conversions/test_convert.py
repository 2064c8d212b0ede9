import json
import shutil

import pytest
import torch
import transformers
from torch.testing import assert_close

from geistmed import ConvertSettings, ExportSettings, GeistmedError, convert, export
from geistmed.hub.parts import TASK_STATE
from geistmed.modeling.configuration import AUTO_CLASSES
from tests import tiny
from tests.modeling.models import batch, every_family, sliding_families

# Nothing here is a default, so a setting that is not carried over shows.
UNUSUAL = {
    "layer_norm_eps": 1e-3,
    "hidden_act": "silu",
    "type_vocab_size": 3,
    "initializer_range": 0.3,
    "id2label": {0: "ja", 1: "nein"},
}


def load(folder, auto_class="AutoModelForMaskedLM"):
    model, report = getattr(transformers, auto_class).from_pretrained(
        folder, output_loading_info=True
    )
    assert not report["missing_keys"]
    return model


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text()) | changes
    kept = {key: value for key, value in config.items() if key not in changes or value is not None}
    (folder / "config.json").write_text(json.dumps(kept))


def text_batch(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    options = {"padding": True, "truncation": True, "max_length": 32, "return_tensors": "pt"}
    return tokenizer(["Knie", tiny.text(9), tiny.SENTENCES[1]], **options)


@pytest.mark.parametrize(
    ("source", "auto_class"),
    [(source, auto_class) for source in ("bert", "roberta") for auto_class in AUTO_CLASSES]
    + [("xlm-roberta", "AutoModelForMaskedLM"), ("camembert", "AutoModelForTokenClassification")],
)
@every_family
def test_a_conversion_returns_what_its_source_did(
    source, auto_class, family, tmp_path, monkeypatch
):
    folder = tiny.save_source(tmp_path / "source", source, auto_class, **UNUSUAL)
    monkeypatch.setattr("geistmed.conversions.calibration.STEPS", 2)
    result = convert(ConvertSettings(folder, tmp_path / "long", to=family, max_length=100))
    original, converted = load(folder, auto_class), load(result.out, auto_class)
    assert converted.config.model_type == f"geistmed-{family}"
    assert converted.config.id2label == UNUSUAL["id2label"]

    inputs = dict(text_batch(result.out))
    inputs["token_type_ids"] = inputs["input_ids"] % 3
    real = inputs["attention_mask"].bool()
    if auto_class == "AutoModelForMultipleChoice":
        inputs = {name: value[None] for name, value in inputs.items()}
    expected, actual = original(**inputs), converted(**inputs)
    assert actual.keys() == expected.keys()
    for name in expected:
        where = real if expected[name].shape[:2] == real.shape else ...
        assert_close(actual[name][where], expected[name][where], atol=1e-4, rtol=0)
    assert result.max_difference < 1e-4


def test_an_untied_decoder_is_kept(tmp_path):
    folder = tiny.save_source(tmp_path / "source", tie_word_embeddings=False)
    out = convert(ConvertSettings(folder, tmp_path / "long", "longformer")).out
    assert_close(load(out)(**batch([20])).logits, load(folder)(**batch([20])).logits)


def test_a_config_without_a_model_type_converts(bert, tmp_path):
    folder = shutil.copytree(bert, tmp_path / "old")
    edit_config(folder, model_type=None)
    out = convert(ConvertSettings(folder, tmp_path / "long", "longformer")).out
    assert_close(load(out)(**batch([20])).logits, load(bert)(**batch([20])).logits)
    assert transformers.AutoTokenizer.from_pretrained(out).model_max_length == 8192


@sliding_families
def test_far_from_the_start_a_fresh_conversion_is_periodic(family, bert, tmp_path):
    out = convert(ConvertSettings(bert, tmp_path, to=family, max_length=256, window=8)).out
    ids = batch([32])["input_ids"].repeat(1, 8)
    logits = load(out)(ids, global_attention_mask=torch.zeros_like(ids)).logits[0]
    assert_close(logits[32:64], logits[192:224])


@sliding_families
def test_lengthening_keeps_what_was_trained(family, bert, tmp_path):
    short = convert(ConvertSettings(bert, tmp_path / "short", to=family, max_length=100)).out
    trained = load(short)
    with torch.no_grad():
        for parameter in trained.parameters():
            parameter[1:] += 0.1 * torch.randn_like(parameter[1:])
    trained.save_pretrained(short)
    longer = load(convert(ConvertSettings(short, tmp_path / "longer", max_length=300)).out)
    assert_close(longer(**batch([100, 9])).logits, trained(**batch([100, 9])).logits)
    assert longer(**batch([300])).logits.isfinite().all()
    history = json.loads((tmp_path / "longer" / "geistmed.json").read_text())
    assert [step["settings"]["max_length"] for step in history["steps"]] == [100, 300]


def test_what_a_task_stored_travels_through_convert_and_export(tmp_path):
    source = tiny.save_source(tmp_path / "source", auto_class="AutoModelForTokenClassification")
    state = {"settings": ["shortest_stay"], "files": ["wards.json"]}
    edit_config(source, **{TASK_STATE: state}, shortest_stay=3, finetuning_task="ner")
    (source / "wards.json").write_text('["Station 4"]')
    long = convert(ConvertSettings(source, tmp_path / "long", "longformer", 64)).out
    for folder in (long, export(ExportSettings(long, tmp_path / "stock")).out):
        config = json.loads((folder / "config.json").read_text())
        assert (config["shortest_stay"], config[TASK_STATE]) == (3, state)
        assert config["finetuning_task"] == "ner"
        assert (folder / "wards.json").read_text() == '["Station 4"]'


def test_the_command_prints_the_difference(cli, bert, tmp_path):
    outcome = cli("convert", bert, tmp_path / "long", "--to", "nystromformer", "--window", 0)
    assert outcome.code == 0
    assert "Largest difference" in outcome.stdout
    assert "pretrained on them" in outcome.stderr
    assert (tmp_path / "long" / "README.md").exists()


def test_a_full_folder_needs_overwrite_and_keeps_other_files(cli, bert, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "--overwrite" in cli("convert", bert, tmp_path).stderr
    result = cli("convert", bert, tmp_path, "--overwrite", "--json").json
    assert (result["architecture"], result["max_length"]) == ("farsight", 8192)
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"model_type": "gpt2"}, {}, "supported sources are bert, roberta, xlm-roberta, camembert"),
        ({"position_embedding_type": "relative_key"}, {}, "relative positions"),
        ({"num_hidden_layers": 3}, {}, "do not fit"),
        ({}, {"to": "bigbird"}, "longformer, nystromformer"),
        ({}, {"window": 7}, "even"),
        ({}, {"to": "longformer", "window": 0}, "needs a window"),
        ({}, {"max_length": 16}, "source's 32 tokens"),
        ({}, {"max_length": 10**9}, "262144"),
    ],
)
def test_mistakes_are_named_and_write_nothing(changes, options, message, bert, tmp_path):
    folder = shutil.copytree(bert, tmp_path / "source")
    edit_config(folder, **changes)
    with pytest.raises(GeistmedError, match=message):
        convert(ConvertSettings(folder, tmp_path / "long", **options))
    assert not (tmp_path / "long").exists()


def test_a_result_that_differs_from_its_source_is_refused(tmp_path, monkeypatch):
    from geistmed.conversions import sources

    kept = tuple(name for name in sources.BERT_SETTINGS if name != "hidden_act")
    monkeypatch.setattr(sources, "BERT_SETTINGS", kept)
    with pytest.raises(GeistmedError, match="differs from the original"):
        convert(ConvertSettings(tiny.save_source(tmp_path / "a", **UNUSUAL), tmp_path / "b"))


@pytest.mark.real
@pytest.mark.parametrize(
    ("name", "stock_class"),
    [
        ("deepset/gbert-base", "BertForMaskedLM"),
        ("google-bert/bert-base-german-cased", "BertForMaskedLM"),
        ("FacebookAI/roberta-base", "RobertaForMaskedLM"),
        ("FacebookAI/xlm-roberta-base", "XLMRobertaForMaskedLM"),
        ("dslim/bert-base-NER", "BertForTokenClassification"),
    ],
)
@torch.no_grad()
def test_published_checkpoints_convert_exactly(name, stock_class, tmp_path):
    original = getattr(transformers, stock_class).from_pretrained(name)
    auto_class = "AutoModelFor" + stock_class.partition("For")[2]
    for family in ("farsight", "longformer", "nystromformer"):
        far_heads = 0 if family == "farsight" else None  # which one window never uses
        convert(ConvertSettings(name, tmp_path / family, to=family, far_heads=far_heads))
        converted = load(tmp_path / family, auto_class)
        tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / family)
        for length in (5, 300, 512):
            inputs = tokenizer(
                tiny.text(80), truncation=True, max_length=length, return_tensors="pt"
            )
            assert inputs["input_ids"].shape[1] == length
            expected, actual = (
                m(**inputs, output_hidden_states=True) for m in (original, converted)
            )
            assert_close(actual.hidden_states[-1], expected.hidden_states[-1], atol=1e-4, rtol=0)
            assert_close(actual.logits, expected.logits, atol=1e-4, rtol=0)
        shutil.rmtree(tmp_path / family)

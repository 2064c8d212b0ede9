import json
import shutil
from dataclasses import replace

import pytest
import torch
import transformers
from safetensors.torch import load_file
from torch.testing import assert_close

from geistmed import ConvertSettings, GeistmedError, PretrainSettings, convert, pretrain
from geistmed.pretraining.job import PretrainJob
from geistmed.pretraining.recipes import RECIPES
from geistmed.training.masking import masked_loss
from tests import tiny
from tests.modeling.models import batch


def last_step(folder):
    return json.loads((folder / "geistmed.json").read_text())["steps"][-1]


@pytest.mark.parametrize("name", RECIPES)
def test_each_recipe_scaled_down_lowers_the_loss(name, longformer, corpus, tmp_path):
    settings = PretrainSettings(
        longformer, corpus, tmp_path, recipe=name, steps=40, batch_size=8, max_length=64
    )
    result = pretrain(settings)
    assert result.perplexity < 0.99 * result.perplexity_before
    chosen = last_step(tmp_path)["settings"]
    assert (chosen["recipe"], chosen["lr"]) == (name, RECIPES[name].lr)


def test_the_command_reports_counts_and_writes_a_whole_folder(cli, longformer, corpus, tmp_path):
    outcome = cli("pretrain", longformer, corpus, "--out", tmp_path, "--json")
    train, held = outcome.json["sources"]
    texts = [json.loads(line)["text"] for line in corpus.read_text().splitlines()]
    assert train["documents"] + held["documents"] == 80
    assert train["tokens"] + held["tokens"] == sum(len(tiny.tokenizer().tokenize(t)) for t in texts)
    assert f"{train['words']:,} words" in outcome.stderr
    chosen = last_step(tmp_path)["settings"]
    assert chosen["batch_size"] * chosen["max_length"] < 8192  # since the corpus is small
    assert chosen["steps"] >= 16
    assert {"perplexity.png", "README.md", "longformer.py"} <= {f.name for f in tmp_path.iterdir()}
    assert not list(tmp_path.glob("checkpoint-*"))
    assert str(corpus.parent) not in (tmp_path / "geistmed.json").read_text()


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_stock_checkpoints_train_and_keep_their_class(family, corpus, tmp_path):
    source = tiny.save_source(tmp_path / "source", family)
    model = transformers.AutoModelForMaskedLM.from_pretrained(source)
    inputs = batch([20, 9])
    inputs["labels"] = torch.where(inputs["input_ids"] % 3 == 1, inputs["input_ids"], -100)
    assert_close(masked_loss(model, inputs, (inputs["labels"] > 0).sum()), model(**inputs).loss)

    result = pretrain(
        PretrainSettings(source, corpus, tmp_path / "out", steps=5, lr=1e-2, batch_size=8)
    )
    assert result.perplexity < 0.8 * result.perplexity_before
    assert type(transformers.AutoModelForMaskedLM.from_pretrained(result.out)) is type(model)


@pytest.mark.parametrize(("kind", "family"), [("wordpiece", "bert"), ("bpe", "roberta")])
def test_from_scratch_needs_only_a_tokenizer_and_converts(kind, family, corpus, tmp_path):
    tiny.tokenizer(kind).save_pretrained(tmp_path / "tokenizer")
    settings = PretrainSettings(
        tmp_path / "tokenizer", corpus, tmp_path / "out", steps=3, lr=3e-3, batch_size=1
    )
    with pytest.raises(GeistmedError, match="from_scratch"):
        pretrain(settings)
    result = pretrain(replace(settings, from_scratch="tiny"))
    assert result.perplexity < result.perplexity_before
    convert(ConvertSettings(result.out, tmp_path / "long", "longformer"))
    assert last_step(tmp_path / "long")["settings"]["source_type"] == family
    assert last_step(tmp_path / "long")["settings"]["full_attention_limit"] == 512


def test_from_scratch_keeps_the_vocabularys_history_and_no_other(cli, longformer, corpus, tmp_path):
    cli("tokenizer", "train", corpus, "--out", tmp_path / "words")
    options = ("--from-scratch", "tiny", "--steps", 1, "--batch-size", 1, "--overwrite")
    for source, before in ((tmp_path / "words", ["tokenizer train"]), (longformer, [])):
        cli("pretrain", source, corpus, "--out", tmp_path / "new", *options)
        steps = json.loads((tmp_path / "new" / "geistmed.json").read_text())["steps"]
        assert [step["command"] for step in steps] == [*before, "pretrain"]


def test_lora_leaves_the_embeddings_and_saves_an_adapter(longformer, corpus, tmp_path):
    import peft

    pretrain(
        PretrainSettings(longformer, corpus, tmp_path, steps=4, lora=True, batch_size=2, lr=0.01)
    )
    base, merged = map(transformers.AutoModelForMaskedLM.from_pretrained, (longformer, tmp_path))
    assert torch.equal(base.get_input_embeddings().weight, merged.get_input_embeddings().weight)
    inputs = batch([100, 9])
    assert not torch.allclose(base(**inputs).logits, merged(**inputs).logits, atol=1e-3)
    adapted = peft.PeftModel.from_pretrained(base, tmp_path / "adapter")
    assert_close(adapted(**inputs).logits, merged(**inputs).logits)


def test_training_on_short_rows_leaves_nothing_stale(longformer, corpus, tmp_path):
    """The result is what a fresh conversion of the trained source would be."""
    pretrain(
        PretrainSettings(
            longformer, corpus, tmp_path, steps=5, lr=1e-2, max_length=32, batch_size=4
        )
    )
    before, after = (load_file(folder / "model.safetensors") for folder in (longformer, tmp_path))
    for name in after:
        is_correction = "_global" in name or "position_offsets" in name
        assert is_correction == (not after[name].any()), name
    positions = "bert.embeddings.position_embeddings.weight"
    assert not torch.equal(before[positions], after[positions])


def test_the_passes_that_a_batch_is_split_into_change_nothing(longformer, corpus, tmp_path):
    (tmp_path / "recipe.toml").write_text("dropout = 0\nlr = 0.01\nsteps = 3\nbatch_size = 5")
    settings = PretrainSettings(longformer, corpus, "", recipe=tmp_path / "recipe.toml", dev=corpus)
    one, many = (
        pretrain(replace(settings, out=tmp_path / str(rows), micro_batch_size=rows))
        for rows in (5, 2)
    )
    assert one.perplexity == pytest.approx(many.perplexity, rel=1e-5)


def test_streaming_stores_nothing(cli, longformer, corpus, tmp_path):
    options = ("--steps", 3, "--batch-size", 8, "--cache", tmp_path / "cache", "--json")
    weights = ("--weight", 1, "--weight", 2)
    streamed = cli(
        "pretrain",
        longformer,
        corpus,
        corpus,
        *weights,
        "--out",
        tmp_path / "a",
        "--streaming",
        *options,
    ).json
    assert not (tmp_path / "cache").exists()
    cached = cli(
        "pretrain", longformer, corpus, corpus, *weights, "--out", tmp_path / "b", *options
    ).json
    assert streamed["sources"] == cached["sources"]
    assert streamed["perplexity_before"] == cached["perplexity_before"]


def test_a_single_word_trains_without_validation(cli, bert, tmp_path):
    (tmp_path / "word.txt").write_text("Knie")
    outcome = cli("pretrain", bert, tmp_path / "word.txt", "--out", tmp_path / "out", "--json")
    assert outcome.json["perplexity"] is None
    assert "too few documents" in outcome.stderr
    assert all(
        w.isfinite().all() for w in load_file(tmp_path / "out" / "model.safetensors").values()
    )


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.txt", "\n \n", (), "a.txt"),
        ("a.jsonl", '{"text": ""}\n', (), "a.jsonl"),
        ("a.txt", "\u200b", (), "gives no tokens"),
        ("a.csv", "id,text\n1,Knie\n", ("--text-column", "befund"), "befund"),
        ("a.jsonl", '{"text": "Knie"}\n{"text": "Kn\n', (), "line 2"),
        (
            "a.txt",
            "Knie",
            ("--max-length", 512),
            "512 tokens are too long for this model, which reads 32",
        ),
        ("a.txt", "Knie", ("--recipe", "geistbert"), "which reads 32"),
        ("a.txt", "Knie", ("--recipe", "bert"), "medbert-phase1"),
        ("a.txt", "Knie", ("--weight", 1, "--weight", 2), "one --weight for each"),
        ("a.txt", "Knie", ("--steps", 0), "--steps must be above 0"),
        ("a.txt", "Knie", ("--fsdp",), "several GPUs"),
        ("a.txt", "Knie", ("--report-to", "nowhere"), "not installed"),
        ("a.txt", "Knie", ("--dev", "missing.txt"), "missing.txt"),
    ],
)
def test_mistakes_are_named_before_training(
    name, content, options, message, cli, bert, tmp_path, monkeypatch
):
    monkeypatch.setattr(PretrainJob, "steps", None)
    (tmp_path / name).write_text(content, "utf-8")
    outcome = cli("pretrain", bert, tmp_path / name, "--out", tmp_path / "out", *options)
    assert outcome.code == 1
    assert message in outcome.stderr.partition("Error: ")[2]
    assert not (tmp_path / "out").exists()


def test_a_tokenizer_without_a_mask_token_is_named(cli, bert, corpus, tmp_path):
    folder, tokenizer = shutil.copytree(bert, tmp_path / "bert"), tiny.tokenizer()
    tokenizer.mask_token = None
    tokenizer.save_pretrained(folder)
    assert "no mask token" in cli("pretrain", folder, corpus, "--out", tmp_path / "out").stderr

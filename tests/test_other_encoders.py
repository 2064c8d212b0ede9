"""Encoders that are not built like BERT."""

import json

import pytest
import torch
import transformers
from peft import PeftModel
from torch.testing import assert_close

import geistmed
from geistmed import GeistmedError, PretrainSettings, pretrain
from geistmed.hub.locate import locate
from geistmed.hub.models import load_config, load_model
from tests import tiny
from tests.finetuning import toy
from tests.pretraining.test_safety import interrupt

MODERN = {"bos_token_id": 0, "cls_token_id": 0, "eos_token_id": 2, "sep_token_id": 2}
LONG = {"attention_window": 8, "max_position_embeddings": 66}
IDS = torch.arange(5, 25)[None]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    rows = [{"text": f"{tiny.text(2, seed)} Metoprolol"} for seed in range(30)]
    return tiny.write_jsonl(tmp_path_factory.mktemp("corpus") / "corpus.jsonl", rows)


def short(model, corpus, out, **more):
    return PretrainSettings(model, corpus, out, steps=5, batch_size=2, lr=1e-2, lora=True, **more)


@pytest.mark.parametrize(("family", "fields"), [("modernbert", MODERN), ("distilbert", {})])
def test_lora_adapts_their_layers(family, fields, tmp_path):
    source = tiny.save_source(tmp_path / "source", family, **fields)
    out = toy.train(source, "classify", tmp_path, lora=True).out
    before, after = toy.weights(source), toy.weights(out)
    maps = [x for x in after if ".layer" in x and after[x].ndim == 2]
    assert maps
    assert not [name for name in maps if torch.equal(before[name], after[name])]
    auto = transformers.AutoModelForSequenceClassification
    base = auto.from_pretrained(source, config=transformers.AutoConfig.from_pretrained(out))
    adapted = PeftModel.from_pretrained(base, out / "adapter")
    assert_close(adapted(IDS).logits, auto.from_pretrained(out)(IDS).logits, atol=1e-4, rtol=0)


def test_missing_layers_are_noticed(tmp_path):
    source = tiny.save_source(tmp_path / "source", "modernbert", **MODERN)
    config = json.loads((source / "config.json").read_text())
    config |= {"num_hidden_layers": 3, "layer_types": None}
    (source / "config.json").write_text(json.dumps(config))
    with pytest.raises(GeistmedError, match=r"do not fit.*layers\.2"):
        toy.train(source, "classify", tmp_path)


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_lora_trains_a_new_masked_word_head(family, corpus, tmp_path):
    source = tiny.save_source(tmp_path / "source", family, "AutoModel")
    out = pretrain(short(source, corpus, tmp_path / "out")).out
    merged = transformers.AutoModelForMaskedLM.from_pretrained(out)
    head = merged.cls if family == "bert" else merged.lm_head
    vectors = [weight for weight in head.parameters() if weight.ndim == 1]
    assert all(weight.std() > 0 for weight in vectors)  # each starts as all zeros or all ones
    base = transformers.AutoModelForMaskedLM.from_pretrained(source)
    adapted = PeftModel.from_pretrained(base, out / "adapter")
    assert_close(adapted(IDS).logits, merged(IDS).logits, atol=1e-4, rtol=0)


@pytest.fixture
def extended(bert, corpus, tmp_path):
    settings = geistmed.ExtendTokenizerSettings(bert, [corpus], tmp_path / "extended", 5)
    return geistmed.extend_tokenizer(settings).out


def moved_rows(one, other):
    before, after = (toy.weights(x)["bert.embeddings.word_embeddings.weight"] for x in (one, other))
    return (torch.arange(-len(before), 0)[(before != after).any(1)]).tolist()


def test_lora_trains_new_embedding_rows_and_no_others(extended, corpus, tmp_path):
    settings = short(extended, corpus, tmp_path / "out")
    interrupt(settings)
    out = pretrain(short(extended, corpus, settings.out, resume=True)).out
    assert moved_rows(extended, out) == [-5, -4, -3, -2, -1]
    unbroken = pretrain(short(extended, corpus, tmp_path / "unbroken")).out
    assert_close(toy.weights(out), toy.weights(unbroken), atol=0, rtol=0)


def test_a_run_that_began_with_them_frozen_resumes(extended, corpus, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("geistmed.pretraining.pretrain.began_without", lambda *_: True)
        interrupt(short(extended, corpus, tmp_path / "out", resume=True))
    out = pretrain(short(extended, corpus, tmp_path / "out", resume=True)).out
    assert moved_rows(extended, out) == []


def test_a_stock_longformers_first_token_is_global(tmp_path):
    auto = "AutoModelForTokenClassification"
    located = locate(tiny.save_source(tmp_path, "longformer", auto, **LONG))
    ours, _ = load_model(located, load_config(located), auto)
    stock = getattr(transformers, auto).from_pretrained(tmp_path)
    expected = stock(IDS, global_attention_mask=torch.eye(1, 20).long()).logits
    assert_close(ours(input_ids=IDS).logits, expected)
    assert not torch.allclose(stock(IDS).logits, expected)


def test_a_stock_longformer_trains_in_two_processes(tmp_path):
    source = tiny.save_source(tmp_path / "source", "longformer", **LONG)
    data = toy.write(tmp_path, "ner", "train", 8)
    options = ("--task", "ner", "--train", data, "--epochs", 1, "--batch-size", 2, "--json")
    printed = tiny.torchrun("-m", "geistmed", "finetune", source, *options, "--out", tmp_path / "o")
    assert json.loads(printed)["steps"] == 4


def test_a_roberta_with_a_wordpiece_tokenizer_reads_pairs(tmp_path):
    source = tiny.save_source(tmp_path / "source", "roberta", type_vocab_size=1, pad_token_id=0)
    tiny.tokenizer("wordpiece").save_pretrained(source)
    out = toy.train(source, "nli", tmp_path).out
    found = geistmed.Predictor(out)("Die Wunde", "Die Lunge")
    stock = transformers.pipeline("text-classification", str(out), device="cpu")
    expected = stock({"text": "Die Wunde", "text_pair": "Die Lunge"})
    assert found.scores[expected["label"]] == pytest.approx(expected["score"], abs=1e-5)

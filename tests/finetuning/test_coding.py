"""The task `coding`, and the baseline that it has to beat."""

import json
import random
import re

import numpy as np
import pytest
import torch
import transformers
from scipy.special import expit, softmax
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

import geistmed
from geistmed import Document
from geistmed.finetuning.learners.coding import best_blend
from geistmed.tasks import lexical
from geistmed.tasks.coding import CODING, MAX_CODES, blend_terms, blended, passages
from geistmed.tasks.lexical import Lexical, count_features
from tests import tiny
from tests.finetuning import toy


def letter(rng):
    signs = rng.sample(list(toy.SIGNS), rng.randint(0, 2))
    lines = [" ".join(rng.choices(toy.FILLER, k=5)) for _ in range(7)] + [
        f"Die {x} ist" for x in signs
    ]
    rng.shuffle(lines)
    return {"text": "\n".join(lines), "labels": [toy.SIGNS[sign] for sign in signs]}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("coding"), random.Random(0)
    sizes = {"train": 60, "test": 20}
    return {
        x: tiny.write_jsonl(folder / f"{x}.jsonl", [letter(rng) for _ in range(n)])
        for x, n in sizes.items()
    }


def train(source, out, **settings):
    settings = {"epochs": 8, "lr": 0.01, "device": "cpu"} | settings
    return geistmed.finetune(geistmed.FinetuneSettings(source, "coding", out=out, **settings))


@pytest.fixture(scope="module")
def model(data):
    folder = data["train"].parent
    return train(toy.source(folder / "source", num_hidden_layers=3), folder / "out", **data)


def test_codes_are_learned_in_windows_with_the_encoder_frozen(model, data):
    assert model.metrics["f1"] == model.validation_metrics["f1"] == 1
    assert sum(x["support"] for x in model.validation_metrics["per_label"].values()) > 40
    assert (
        geistmed.evaluate(geistmed.EvaluateSettings(model.out, data["test"])).metrics
        == model.metrics
    )
    before, after = toy.weights(model.out.parent / "source"), toy.weights(model.out)
    assert all(torch.equal(before[name], after[name]) for name in after if "classifier" not in name)
    assert transformers.AutoModel.from_pretrained(model.out).config.num_hidden_layers == 2
    assert not list(model.out.glob("tmp*"))


@pytest.mark.parametrize("family", ["roberta", "farsight", "longformer", "nystromformer"])
def test_attention_alone_finds_the_codes_and_their_evidence(data, tmp_path, monkeypatch, family):
    monkeypatch.setattr(
        "geistmed.finetuning.learners.coding.best_blend",
        lambda *_: {"lexical": 0, "attention": 1, "bias": 0},
    )
    make = toy.source if family == "roberta" else toy.long_source
    source = make(tmp_path / "source", family, initializer_range=0.02, hidden_size=128)
    result = train(source, tmp_path / "out", dev=data["test"], epochs=30, **data)
    assert result.metrics["f1"] > 0.9
    text = "Die ist und\nDie Lunge ist\neine wurde gut"
    best = geistmed.Predictor(result.out)(text).evidence["null"][0]
    assert text[best["start"] : best["end"]] == "Die Lunge ist"


def test_evidence_and_ranked_lists_reach_the_json_the_terminal_and_the_report(
    model, data, cli, tmp_path
):
    found = [json.loads(x) for x in cli("predict", model.out, data["test"]).stdout.splitlines()]
    for one in found:
        assert list(one.get("evidence", [])) == one["labels"]
        for code, own in one.get("evidence", {}).items():
            assert toy.SIGNS[one["text"][own[0]["start"] : own[0]["end"]].split()[1]] == code
    ranked = cli("predict", model.out, "--text", "Die Wunde ist", "--top", 2, "--json").json
    assert ranked["labels"] == sorted(ranked["scores"], key=ranked["scores"].get)[:0:-1]
    assert re.search(
        r"NA +1.0000 +Die Wunde ist", cli("predict", model.out, "--text", "Die Wunde ist").stdout
    )
    assert cli("predict", model.out, "--text", " ").code == 0
    wrong = tiny.write_jsonl(tmp_path / "wrong.jsonl", [{"text": "Die Knie ist", "labels": ["NA"]}])
    cli("evaluate", model.out, wrong, "--report", tmp_path / "page.html")
    assert "</small> Die Knie ist</blockquote>" in (tmp_path / "page.html").read_text()


def test_the_folder_is_whole_and_holds_no_word(model, capsys, tmp_path):
    pushed = geistmed.push(geistmed.PushSettings(model.out, "a/b", dry_run=True))
    assert "lexical.safetensors" in pushed.files
    assert b"Lunge" not in (model.out / "lexical.safetensors").read_bytes()
    code = re.search(r"```python\n(.*?)```", pushed.card, re.DOTALL)[1]
    exec(code.replace('"a/b"', repr(str(model.out))).replace("Übelkeit", "Knie"), {})
    assert "007" in capsys.readouterr().out
    long = geistmed.convert(
        geistmed.ConvertSettings(model.out, tmp_path / "long", "longformer", 64)
    )
    before, after = (geistmed.Predictor(x)("Die Knie ist") for x in (model.out, long.out))
    assert after.scores == pytest.approx(before.scores, abs=1e-4)


def test_seeds_and_a_search_share_the_stored_vectors(start, data, tmp_path):
    result = train(start("bert"), tmp_path / "seeds", seeds=2, epochs=1, **data)
    assert len(result.metrics["seeds"]["f1"]["values"]) == 2
    given = {"out": tmp_path / "search", "dev": data["test"], "trials": 2, "epochs": 1}
    searched = geistmed.search(geistmed.SearchSettings(start("bert"), "coding", **data, **given))
    for one in (result, searched):
        assert (
            geistmed.evaluate(geistmed.EvaluateSettings(one.out, data["test"])).metrics["f1"]
            == one.metrics["f1"]
        )


def test_what_coding_cannot_do_is_refused(start, data, tmp_path):
    with pytest.raises(geistmed.GeistmedError, match="frozen encoder"):
        train(start("bert"), tmp_path / "out", lora=True, **data)
    with pytest.raises(geistmed.GeistmedError, match="limit is 5,000"):
        CODING.classes(list(map(str, range(MAX_CODES + 1))))


def test_the_blend_finds_the_true_chances_where_codes_compete():
    rng, priors = np.random.default_rng(0), np.linspace(-3, 0, 6)
    signs = rng.normal(0, 2, (3000, len(priors)))
    chances = softmax(signs + priors, axis=1)
    truth = rng.multinomial(1, chances).astype(bool)
    own = blend_terms(signs, signs, priors)

    def error(*without):
        kept = {name: own[name] for name in own if name not in without}
        return np.abs(expit(blended(best_blend(truth, kept), own)) - chances).mean()

    assert error() < 0.8 * min(error("prior"), error("rivals"))


def test_the_stored_priors_are_the_codes_log_odds(model, data):
    rows = list(geistmed.read_documents(data["train"], task="multilabel"))
    config = json.loads((model.out / "config.json").read_text())
    shares = [np.mean([code in x.labels for x in rows]) for code in config["label_thresholds"]]
    assert expit(config["code_priors"]) == pytest.approx(shares, abs=0.01)


def test_precision_and_recall_at_k_count_the_best_scores():
    gold = [Document("", "", labels=own) for own in [("a", "b"), ("d",), ()]]
    found = [Document("", "", labels=(), scores={"a": 0.9, "b": 0.2, "c": 0.3, "d": 0.1})] * 3
    metrics = CODING.score(gold, found, True)
    assert [
        metrics[f"{x}_at_{k}"] for k in (1, 3) for x in ("precision", "recall")
    ] == pytest.approx([1 / 3, 1 / 3, 2 / 9, 2 / 3])
    assert "precision_at_5" not in metrics


def test_the_lexical_model_is_scikit_learns_and_its_passages_add_up(monkeypatch):
    texts = [tiny.text(3, seed) for seed in range(40)]
    truth = np.array([["Knie" in text, "Lunge" in text, False] for text in texts])
    model = Lexical.fit(count_features(texts), truth)
    vectors = TfidfVectorizer(
        analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True, min_df=2
    ).fit_transform(texts)
    exact = LogisticRegression(C=lexical.STRENGTH, class_weight="balanced", solver="liblinear")
    logits = model.logits(count_features(texts))
    assert logits[:, 0] == pytest.approx(
        exact.fit(vectors, truth[:, 0]).decision_function(vectors), abs=0.1
    )
    assert (logits[:, 2] < 0).all()
    parts = count_features([texts[0][start:end] for start, end in passages(texts[0])])
    assert model.by_passage(parts).sum(0) + model.bias == pytest.approx(logits[0], abs=1e-4)
    monkeypatch.setattr(lexical, "MAX_WEIGHTS", 30)
    assert Lexical.fit(count_features(texts), truth).weights.nnz <= 30


@pytest.mark.parametrize("task", ["classify", "multilabel"])
def test_a_baseline_is_a_model_folder_that_needs_no_torch(cli, tmp_path, task):
    files, out = toy.data(tmp_path, task), tmp_path / "out"
    given = ("--train", files["train"], "--test", files["test"], "--folds", 3)
    result = cli("baseline", "--task", task, *given, "--out", out, "--json").json
    assert result["metrics"]["f1"] == result["folds"]["f1"]["mean"] == 1
    assert cli("evaluate", out, files["test"], "--json").json["metrics"] == result["metrics"]
    pushed = geistmed.push(geistmed.PushSettings(out, "a/b", dry_run=True))
    assert set(pushed.files) == {"README.md", "config.json", "geistmed.json", "lexical.safetensors"}
    code = re.search(r"```python\n(.*?)```", pushed.card, re.DOTALL)[1].replace(
        '"a/b"', repr(str(out))
    )
    tiny.run_without(code, "torch", "transformers")
    assert (
        "can only predict"
        in cli("finetune", out, "--task", task, *given, "--out", tmp_path / "x").stderr
    )

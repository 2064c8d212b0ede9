"""The measurements of quality, on tiny models and made-up data in the public sets' layout."""

import random
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from benchmarks import context, subsets
from benchmarks.subsets import choose_documents
from geistmed import BenchmarkSettings, WholeWordMaskingCollator, benchmark
from tests import tiny
from tests.finetuning import toy

SUITE = Path(__file__).parents[1] / "benchmarks" / "suite.toml"
WINDOW = ["--window", str(tiny.SOURCE_LENGTH)]

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return toy.source(tmp_path_factory.mktemp("source"))


def folder(parent, name):
    (parent / name).mkdir()
    return parent / name


def write_germeval(parent):
    rng, tweets, tags = (
        random.Random(0),
        folder(parent, "germeval2018"),
        folder(parent, "germeval2014"),
    )
    for name in ("training", "test"):
        labels = ["OTHER\tOTHER", "OFFENSE\tINSULT", "OFFENSE\tABUSE"] * 7
        lines = [f"{tiny.text(2, rng.random())} {n}\t{label}\n" for n, label in enumerate(labels)]
        (tweets / f"germeval2018.{name}.txt").write_text("".join(lines), encoding="utf-8")
    sentence = [("Frau", "O"), ("Berg", "B-PER"), ("in", "O"), ("Köln", "B-LOC")]
    plain = "".join(f"{word} {tag}\n" for word, tag in sentence)
    official = "".join(f"{n}\t{word}\t{tag}\tO\n" for n, (word, tag) in enumerate(sentence, 1))
    files = {"train-outer.txt": plain, "NER-de-dev.tsv": official, "NER-de-test.tsv": official}
    for name, text in files.items():
        (tags / name).write_text(f"{text}\n" * 12, encoding="utf-8")


def test_the_summaries_keep_their_chapters_and_are_tested_on_unseen_texts(tmp_path):
    rows = [{"text": f"Text {n}", "labels": ["II", "C00-C97"]} for n in range(50)]
    tiny.write_jsonl(tmp_path / "train.jsonl", rows[:40])
    tiny.write_jsonl(tmp_path / "dev.jsonl", rows[35:])
    train, test = choose_documents(tmp_path)
    assert {document.labels for document in train + test} == {("II",)}
    assert sorted(document.text for document in test) == [row["text"] for row in rows[40:]]


def test_the_suite_gives_each_of_its_scores(tmp_path, source):
    write_germeval(tmp_path)
    for file in (tmp_path / "germeval2014").glob("*.tsv"):
        file.write_text(file.read_text("utf-8").replace("B-PER\tO", "B-PER\tB-LOC"), "utf-8")
    finding = {"start": 0, "end": 4, "label": "Finding", "attributes": {"negated": True}}
    marks = {"entities": [finding, {"start": 5, "end": 8, "label": "Side"}]}
    marks["relations"] = [{"label": "side", "head": 0, "tail": 1}]
    for name in ("grascco", "ex4cds", "negex"):
        data = folder(tmp_path, name)
        for role in ("train", "test"):
            rows = [{"text": f"Knie ist {role} {n}", **marks} for n in range(4)]
            tiny.write_jsonl(data / f"{role}.jsonl", rows)
    rng, summaries = random.Random(0), folder(tmp_path, "clef-icd10")
    for role in ("train", "dev"):
        rows = [{"text": tiny.text(2, rng.random()), "labels": [code]} for code in ["II", "X"] * 6]
        tiny.write_jsonl(summaries / f"{role}.jsonl", rows)
    rows = [{"text": f"Knie ist {n}", "label": [[0, 4, "Diagnose"]]} for n in range(304)]
    tiny.write_jsonl(folder(tmp_path, "gptnermed") / "sentences.jsonl", rows)
    drawn = subsets.draw(tmp_path)
    assert len({row.text for row in drawn["gptnermed-train"] + drawn["gptnermed-test"]}) == 304
    subsets.main([str(tmp_path)])
    settings = BenchmarkSettings(SUITE, [source], tmp_path / "out", data=tmp_path, seeds=1)
    result = benchmark(settings)
    assert not result.failures
    assert [cell.task for cell in result.results] == list(tomllib.loads(SUITE.read_text())["tasks"])


def test_context_gives_a_ratio_for_each_model_and_set(tmp_path, capsys):
    rows = [{"text": tiny.text(8 + seed, seed)} for seed in range(6)]
    tiny.write_jsonl(folder(tmp_path, "court-decisions") / "decisions.jsonl", rows)
    tiny.write_jsonl(folder(tmp_path, "grascco") / "train.jsonl", rows[:3])
    long = toy.long_source(tmp_path)
    context.main([str(tmp_path), str(tmp_path / "short"), str(long), *WINDOW])
    assert len(re.findall(r"x [01]\.\d{3} ± 0\.\d{3}", capsys.readouterr().out)) == 2


def test_the_standard_error_of_a_ratio_is_that_of_resampling():
    rng = np.random.default_rng(0)
    below = rng.uniform(50, 150, 200)
    above = below * rng.normal(0.9, 0.3, 200)
    draws = rng.integers(200, size=(4000, 200))
    spread = (above[draws].sum(1) / below[draws].sum(1)).std()
    assert context.ratio_and_error(above, below)[1] == pytest.approx(spread, abs=1e-3)


@pytest.mark.parametrize(("length", "overlap"), [(32, 0), (12, 0), (12, 3), (13, 4), (31, 8)])
def test_windows_score_each_masked_token_once(source, length, overlap):
    tokenizer = tiny.tokenizer()
    model = transformers.AutoModelForMaskedLM.from_pretrained(source)
    ids = tokenizer(tiny.text(9), truncation=True, max_length=32)["input_ids"]
    document = WholeWordMaskingCollator(tokenizer, 0.5, seed=0)([ids])
    places, losses = context.token_losses(model, document, length, overlap)
    assert places.tolist() == (document["labels"][0] != -100).nonzero()[:, 0].tolist()
    with torch.no_grad():
        whole = float(model(**document).loss)
    assert (losses.mean() == pytest.approx(whole, rel=1e-5)) == (length == 32)

"""The long experiments, on tiny models and made-up data in the public sets' layout."""

import json
import random
import signal
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from benchmarks import subsets
from benchmarks.experiments import coding, context, pooling, precision
from geistmed import BenchmarkSettings, WholeWordMaskingCollator, benchmark
from geistmed.finetuning.learners.job import FinetuneJob
from tests import tiny
from tests.finetuning import toy

SUITE = Path(__file__).parents[1] / "benchmarks" / "suite.toml"
WINDOW = ["--window", str(tiny.SOURCE_LENGTH)]

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return toy.source(tmp_path_factory.mktemp("source"))


@pytest.fixture
def run(source, tmp_path, monkeypatch, capsys):
    """Run an experiment on the data in `tmp_path`, and return its figures and its table."""
    for name in ("MIN_STEPS", "MIN_AUGMENTED_STEPS"):
        monkeypatch.setattr(f"geistmed.finetuning.learners.loop.{name}", 1)

    def run(module, *options):
        capsys.readouterr()
        module.main([str(tmp_path), str(tmp_path / "work"), "--source", str(source), *options])
        file = tmp_path / "work" / module.__name__.rpartition(".")[2] / "figures.json"
        return json.loads(file.read_text())["figures"], capsys.readouterr().out

    return run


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


def test_an_experiment_goes_on_after_a_stop_and_repeats_nothing(run, tmp_path, monkeypatch):
    write_germeval(tmp_path)
    loss, steps = FinetuneJob.loss, []

    def stop_once(*arguments):
        steps.append(None)
        if len(steps) == 5:
            signal.raise_signal(signal.SIGTERM)
        return loss(*arguments)

    monkeypatch.setattr(FinetuneJob, "loss", stop_once)
    options = ("--sentences", "6", "--seeds", "0", "1")
    with pytest.raises(SystemExit):
        run(precision, *options)
    figures, table = run(precision, *options)
    assert list(figures) == ["fp32-0", "bf16-0", "fp32-1", "bf16-1"]
    assert len(steps) == 4 * 2
    assert run(precision, *options) == (figures, table)
    assert len(steps) == 4 * 2
    with pytest.raises(SystemExit, match="Use another folder"):
        run(precision, *options, "--source", "another")


def test_coding_keeps_chapters_and_tests_on_unseen_texts(run, tmp_path):
    rng, summaries = random.Random(0), folder(tmp_path, "clef-icd10")
    codes = {"007": ["II", "C00-C97"], "null": ["IX", "I10-I15"], "NA": ["X"]}
    rows = [toy.row("multilabel", rng, 40) for _ in range(50)]
    rows = [row | {"text": row["text"].replace(" oder ", "\n")} for row in rows]
    rows = [row | {"labels": [c for x in row["labels"] for c in codes[x]]} for row in rows]
    tiny.write_jsonl(summaries / "train.jsonl", rows[:40])
    tiny.write_jsonl(summaries / "dev.jsonl", rows[35:])
    assert len(coding.choose_documents(summaries, full=False)[1]) == 10
    figures, table = run(coding, "--seeds", "2")
    assert list(figures) == ["baseline", "coding", "multilabel", "evidence"]
    assert [len(figures[way]["each"]) for way in coding.WAYS] == [1, 2, 2]
    before, without, control = figures.pop("evidence")["means"]
    assert without < min(before, control)
    assert table.count("\n|") == 5
    assert all(set(own["test"]["per_label"]) == {"II", "IX", "X"} for own in figures.values())
    assert figures["baseline"]["test"]["f1"] > 0.9
    scores = run(pooling)[0]["written"]["scores"]
    assert len({tuple(scores[name]) for name in ("first", "mean", "max")}) == 3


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


def test_context_compares_all_ways_on_the_same_masks(run, tmp_path):
    rows = [{"text": tiny.text(8 + seed, seed)} for seed in range(14)]
    tiny.write_jsonl(folder(tmp_path, "court-decisions") / "decisions.jsonl", rows)
    tiny.write_jsonl(folder(tmp_path, "grascco") / "train.jsonl", rows[:3])
    figures, table = run(context, *WINDOW, "--steps", "3")
    assert list(figures) == list(context.WAYS)
    assert len({tuple(own["decisions"]["counts"]) for own in figures.values()}) == 1
    assert figures["nystromformer-trained-shut"]["remark"].endswith("at most 0.000")
    assert not figures["nystromformer-trained"]["remark"].endswith("at most 0.000")
    assert table.count("±") == 2 * (len(context.WAYS) - 1)


def test_the_standard_error_of_a_ratio_is_that_of_resampling():
    rng = np.random.default_rng(0)
    below = rng.uniform(50, 150, 200)
    above = below * rng.normal(0.9, 0.3, 200)
    draws = rng.integers(200, size=(4000, 200))
    said = context.compared({"sums": above, "counts": [1]}, {"sums": below})
    spread = (above[draws].sum(1) / below[draws].sum(1)).std()
    assert float(said.rpartition("±")[2]) == pytest.approx(spread, abs=1e-3)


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

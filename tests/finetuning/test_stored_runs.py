"""Finished folds, seeds, trials and benchmark runs open in each version of the store."""

import json
import shutil
from pathlib import Path

import pytest
import transformers

import geistmed
from geistmed import BenchmarkSettings, FinetuneSettings, GeistmedError, SearchSettings
from geistmed.finetuning import series
from geistmed.finetuning.runner import Runner
from tests.finetuning import toy

STORED = Path(__file__).parents[1] / "stored"
DATA = {"model": "longformer", "task": "classify", "train": "data.jsonl", "dev": "data.jsonl"}
QUICK = DATA | {"epochs": 1, "batch_size": 4}


@pytest.fixture(autouse=True)
def fits(tmp_path, monkeypatch):
    """The name of each run that is trained, in a copy of the first version's models and data."""
    monkeypatch.chdir(shutil.copytree(STORED / "1", tmp_path / "stored"))
    names, fit = [], Runner.fit
    monkeypatch.setattr(Runner, "fit", lambda *x: names.append(x[1].folder.name) or fit(*x))
    return names


def expected(folder):
    return json.loads(Path(folder, "expected.json").read_text())


@pytest.mark.parametrize("version", ["1", "2"])
def test_folds_and_seeds_are_not_repeated(version, fits):
    out = shutil.copytree(STORED / version / "series", Path("out"))
    settings = FinetuneSettings(**QUICK, out=out, lora=True, folds=2, seeds=2, resume=True)
    result = geistmed.finetune(settings)
    assert fits == ["seed-1"]
    assert result.folds["auroc"]["values"] == expected(out)["folds"]
    assert result.metrics["seeds"]["auroc"]["values"][0] == expected(out)["first_seed"]
    assert not (out / "unfinished-runs").exists()


@pytest.mark.parametrize("seeds", [1, 2])
def test_a_tagger_that_was_begun_blind_to_the_page_is_saved_so(start, monkeypatch, seeds):
    def train(**more):
        return toy.train(start("bert"), "spans", Path(), seeds=seeds, **more)

    def sees_lines(folder):
        tokenize = transformers.AutoTokenizer.from_pretrained(folder).tokenize
        return tokenize("Die\nKnie") != tokenize("Die Knie")

    monkeypatch.setattr(toy, "row", lambda _, *more, row=toy.row: row("ner", *more))
    with monkeypatch.context() as patch:
        patch.setattr(Runner, "save", lambda *_: 1 / 0)
        with monkeypatch.context() as earlier, pytest.raises(ZeroDivisionError):  # noqa: PT012
            without = frozenset({"page", "span tuning"})
            earlier.setattr(series, "Runner", lambda *given: Runner(*given[:2], without))
            train()
        with pytest.raises(ZeroDivisionError):  # what it lacks must outlast a second stop
            train(resume=True)
    out = train(resume=True).out
    assert not sees_lines(out)
    assert "tuned_span_score" not in (out / "config.json").read_text()
    assert sees_lines(train(overwrite=True).out)


def test_trials_are_not_repeated(fits):
    out = shutil.copytree(STORED / "2" / "search", Path("out"))
    result = geistmed.search(SearchSettings(**QUICK, out=out, lora=True, trials=3, resume=True))
    assert fits == ["trial-3"]
    for trial, stored in zip(result.trials, expected(out), strict=False):
        assert stored.items() <= vars(trial).items()


def test_trials_come_out_of_the_first_versions_database(fits):
    result = geistmed.search(SearchSettings(**QUICK, out="search", trials=2, resume=True))
    assert fits == ["trial-2"]
    assert [trial.lr for trial in result.trials] == [5e-5, 2.5e-5]
    assert result.trials[0].value == 0.1836734693877551
    assert not Path("search/unfinished-runs").exists()


@pytest.mark.parametrize("name", ["state.json", "study.db"])
def test_a_damaged_store_is_named(name):
    Path("search/unfinished-runs", name).write_text("damaged")
    with pytest.raises(GeistmedError, match=f"{name} is damaged"):
        geistmed.search(SearchSettings(**QUICK, out="search", trials=2, resume=True))


@pytest.mark.parametrize("folder", ["1/benchmark/out", "2/benchmark"])
def test_a_benchmark_resumes_without_a_run(folder, fits):
    out, models = shutil.copytree(STORED / folder, Path("out")), ["longformer", "nystromformer"]
    settings = BenchmarkSettings("benchmark/suite.toml", models, out, resume=True)
    for cell, old in zip(geistmed.benchmark(settings).results, expected("benchmark"), strict=True):
        assert [getattr(cell, key) for key in old] == list(map(pytest.approx, old.values()))
    assert not fits
    assert "page" not in json.loads((out / "benchmark-state.json").read_text())["identity"]

    (out / "benchmark-state.json").write_text('{"format_version": 3}')
    with pytest.raises(GeistmedError, match="newer geistmed"):
        geistmed.benchmark(settings)

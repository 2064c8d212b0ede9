import csv
import gc
import json
import multiprocessing
import shutil
import signal
from dataclasses import asdict, replace
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import geistmed
from geistmed import BenchmarkSettings, GeistmedError, benchmark
from geistmed.cards.history import History
from geistmed.finetuning.runner import Runner
from geistmed.training.checkpoints import MARKER, Checkpoints
from tests.finetuning import toy

QUICK = {"epochs": 2, "batch_size": 8, "lr": 3e-3}
SUITE = """
[defaults]
epochs = 2
batch-size = 8
lr = 3e-3
save_every = 2

[tasks."organs | <b>"]
task = "classify"
train = "classify/train.jsonl"
test = "classify/test.jsonl"
columns = ["auroc"]
"""
FILES = ["benchmark-state.json", "table.csv", "table.md", "table.png"]


@pytest.fixture(scope="module", autouse=True)
def _quick_collections():
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """A suite, its data, and two models, of which one was pretrained on its test texts."""
    folder = tmp_path_factory.mktemp("desk")
    (folder / "classify").mkdir()
    test = toy.data(folder / "classify", "classify", 32)["test"]
    (folder / "suite.toml").write_text(SUITE, "utf-8-sig")
    source = toy.source(folder / "source")
    geistmed.pretrain(geistmed.PretrainSettings(source, test, folder / "adapted", steps=2, lr=0.03))
    return folder


@pytest.fixture(scope="module")
def whole(desk):
    models = [desk / "source", desk / "adapted"]
    return benchmark(BenchmarkSettings(desk / "suite.toml", models, desk / "whole", seeds=2))


@pytest.fixture
def settings(desk, tmp_path):
    models = [desk / "source", desk / "adapted"]
    return BenchmarkSettings(desk / "suite.toml", models, tmp_path / "out", seeds=2, cards=False)


@pytest.fixture
def fits(monkeypatch):
    """The model and the seed of each training."""
    calls, fit = [], Runner.fit

    def counted(runner, run):
        calls.append((Path(runner.settings.model).name, run.hyperparameters.seed))
        return fit(runner, run)

    monkeypatch.setattr(Runner, "fit", counted)
    return calls


def untimed(results):
    cells = (cell if isinstance(cell, dict) else asdict(cell) for cell in results)
    return [cell | {"documents_per_second": None, "training_seconds": None} for cell in cells]


def overview(out):
    return (out / "table.md").read_text("utf-8").partition("##")[0]


def test_a_cell_is_what_the_single_commands_give(whole, desk, tmp_path):
    source, adapted = whole.results
    data = {name: desk / "classify" / f"{name}.jsonl" for name in ("train", "test")}
    alone = toy.train(adapted.model, "classify", tmp_path, seeds=2, **data, **QUICK)
    spread = alone.metrics["seeds"]["macro_f1"]
    assert {key: getattr(adapted, key) for key in spread} == spread
    assert adapted.difference == pytest.approx(adapted.mean - source.mean)
    assert adapted.interval[0] < adapted.difference < adapted.interval[1]
    assert (source.difference, source.metric) == (None, "macro_f1")

    evaluated = geistmed.evaluate(geistmed.EvaluateSettings(adapted.model, data["test"]))
    counted = geistmed.fertility(geistmed.FertilitySettings(data["test"], adapted.model))
    assert adapted.perplexity == evaluated.perplexity < source.perplexity
    assert adapted.fertility == counted.tokenizers[0].fertility
    assert "24 of 24 test texts were in the model's pretraining" in " ".join(adapted.warnings)
    assert "pretraining" not in " ".join(source.warnings)


def test_the_files_hold_the_table_and_no_model_text_or_path(whole, desk):
    assert sorted(file.name for file in whole.out.iterdir()) == FILES
    for name in FILES[:3]:
        text = (whole.out / name).read_text("utf-8")
        assert str(desk) not in text
        assert "Lunge" not in text
    adapted = whole.results[1]
    page = MarkdownIt().enable("table").render((whole.out / "table.md").read_text("utf-8"))
    assert "<th>organs | &lt;b&gt;<br>macro F1</th>" in page
    assert f"{100 * adapted.mean:.1f} ± {100 * adapted.std:.1f}" in page
    assert f"({100 * adapted.interval[0]:+.1f} to {100 * adapted.interval[1]:+.1f})" in page
    assert "<li>adapted: 24 of 24" in page
    with (whole.out / "table.csv").open(encoding="utf-8-sig", newline="") as stream:
        [_, row] = csv.DictReader(stream)
    figures = [float(row[key]) for key in ("mean", "low", "high", "auroc")]
    expected = [adapted.mean, *adapted.interval, adapted.scores["auroc"]]
    assert figures == pytest.approx(expected, abs=1e-6)

    [on_card] = History.read(desk / "adapted").benchmark
    assert (on_card.mean, on_card.compared_with) == (adapted.mean, "source")
    assert "24 of 24 test texts" in (desk / "adapted" / "README.md").read_text("utf-8")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_benchmark_resumes_to_the_same_table_and_a_new_model_adds_only_its_runs(
    number, cli, whole, settings, fits
):
    first_only, begin = replace(settings, models=settings.models[0]), Checkpoints.begin

    def begin_and_die(checkpoints, step):
        begin(checkpoints, step)
        if (checkpoints.out.name, step) == ("seed-1", 6):
            signal.raise_signal(number)

    def doomed():
        Checkpoints.begin = begin_and_die
        benchmark(first_only)

    process = multiprocessing.get_context("fork").Process(target=doomed, daemon=True)
    process.start()
    process.join(300)
    assert process.exitcode == (-number if number == signal.SIGKILL else 1)
    [unfinished] = settings.out.glob("unfinished-benchmark/*/*")
    assert (unfinished.name, any(unfinished.glob(f"checkpoint-*/{MARKER}"))) == ("seed-1", True)
    with pytest.raises(GeistmedError, match="holds a benchmark"):
        benchmark(first_only)

    command = ["benchmark", settings.suite, *settings.models, "--out", settings.out, "--seeds", 2]
    outcome = cli(*command, "--resume", "--json")
    assert "afresh" not in outcome.stderr
    assert fits == [("source", 1), ("adapted", 0), ("adapted", 1)]
    assert untimed(outcome.json["results"]) == untimed(whole.results)
    assert overview(settings.out) == overview(whole.out)
    assert sorted(file.name for file in settings.out.iterdir()) == FILES


def test_only_what_decides_a_score_makes_a_run_stale(whole, settings, desk, tmp_path, fits):
    shutil.copytree(whole.out, settings.out)
    moved = shutil.copytree(desk / "classify", tmp_path / "classify")
    model = shutil.copytree(desk / "adapted", tmp_path / "renamed")
    task = {"task": "classify", "train": moved / "train.jsonl", "test": moved / "test.jsonl"}

    def planned(changes, **others):
        suite = {"tasks": {"renamed": task | QUICK | changes}}
        dry = replace(settings, suite=suite, models=model, resume=True, dry_run=True, **others)
        return benchmark(dry).planned_runs

    assert planned({"micro_batch_size": 2, "lora": False}) == 0
    assert planned({}, seeds=3) == 1
    assert planned({"lr": 1e-3}) == planned({"test": moved / "dev.jsonl"}) == 2
    assert not fits
    assert (settings.out / FILES[0]).read_bytes() == (whole.out / FILES[0]).read_bytes()


def test_a_failed_run_ends_no_other_and_is_tried_again(cli, whole, settings, monkeypatch):
    command = ["benchmark", settings.suite, *settings.models, "--out", settings.out, "--seeds", 2]
    fit = Runner.fit

    def failing(runner, run):
        if (Path(runner.settings.model).name, run.hyperparameters.seed) == ("source", 0):
            raise RuntimeError("a kernel is missing")
        return fit(runner, run)

    with monkeypatch.context() as patch:
        patch.setattr(Runner, "fit", failing)
        outcome = cli(*command, "--json", "--no-cards")
    source, adapted = json.loads(outcome.stdout)["results"]
    assert (outcome.code, source["seeds"], adapted["seeds"]) == (1, [1], [0, 1])
    assert "a kernel is missing" in source["errors"][0]
    assert adapted["difference"] == adapted["values"][1] - source["values"][0]
    assert "source: A run failed." in (settings.out / "table.md").read_text("utf-8")
    assert cli(*command, "--resume").code == 0
    assert overview(settings.out) == overview(whole.out)


def test_a_search_chooses_the_settings_of_all_seeds(settings, tmp_path):
    data = toy.data(tmp_path, "multilabel", 16)
    keys = {"task": "multilabel", "trials": 2, "epochs": 1, "batch_size": 8}
    in_memory = {name: geistmed.read_documents(file) for name, file in data.items()}
    suite, model = {"tasks": {"codes": keys | in_memory | {"metric": "auroc"}}}, settings.models[0]
    [cell] = benchmark(replace(settings, suite=suite, models=model)).results
    alone = geistmed.search(
        geistmed.SearchSettings(model, out=tmp_path / "search", seeds=2, **keys, **data)
    )
    assert cell.values == alone.metrics["seeds"]["auroc"]["values"]
    assert cell.searched["lr"] == alone.settings["lr"]
    assert sorted(file.name for file in settings.out.iterdir()) == FILES


def test_all_data_and_models_are_checked_before_any_run(settings, desk, tmp_path, fits):
    good = {"task": "classify", "train": "classify/train.jsonl", "test": "classify/test.jsonl"}

    def refusal(models=settings.models, **tasks):
        with pytest.raises(GeistmedError, match="Nothing was run") as error:
            benchmark(replace(settings, suite={"tasks": tasks}, models=models, data=desk))
        return str(error.value)

    missing = good | {"test": "gone.jsonl", "source": "ask the archive"}
    assert "ask the archive" in refusal(first=good, second=missing)
    models = [desk / "source", tmp_path / "no model"]
    message = refusal(models, first=good | {"task": "ner"}, second=good | {"metric": "bleu"})
    assert all(sign in message for sign in ("Task first", "no score 'bleu'", "no model"))
    assert "source on last: Rows of 64" in refusal(first=good, last=good | {"max_length": 64})
    assert not fits
    assert not settings.out.exists()

from dataclasses import replace
from pathlib import Path

import pytest

from geistmed import GeistmedError, SearchSettings
from geistmed.finetuning.benchmarking.scoring import Scorer
from geistmed.finetuning.benchmarking.suite import load_suite
from tests.finetuning import toy

TASK = '[tasks.a]\ntask = "ner"\ntrain = "train.jsonl"\ntest = "test.jsonl"\n'


def test_paths_start_at_the_file_and_keys_are_spelled_as_options_or_arguments(tmp_path):
    file = tmp_path / "suite.toml"
    keys = 'dev = ["hf:owner/name", "more"]\nLabel-Column = 3\nwarmup = 0\nseeds = 2\n'
    file.write_text(f"[defaults]\nseeds = 5\nlora = true\n{TASK}{keys}".replace("\n", "\r\n"))
    [task] = load_suite(file, None, {})
    settings = task.settings
    assert (settings.train, settings.dev[1]) == (tmp_path / "train.jsonl", tmp_path / "more")
    assert (settings.dev[0], settings.label_column, settings.warmup) == ("hf:owner/name", "3", 0)
    assert (settings.seeds, settings.lora) == (2, True)
    [task] = load_suite(file, "elsewhere", {"seeds": 1})
    assert (task.settings.test, task.settings.seeds) == (Path("elsewhere/test.jsonl"), 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no tasks"),
        (TASK.replace("tasks.", "task."), "unknown entry 'task'"),
        (TASK.replace(".a", ".a.b"), "has a dot"),
        ('[tasks]\ntask = "ner"', "is no table"),
        (TASK + "epoch = 3", "task a: the key 'epoch' is unknown. Did you mean 'epochs'"),
        (TASK + 'lora = "false"', "lora must be true or false"),
        (TASK + "epochs = true", "epochs must be a whole number"),
        (TASK + "epochs = 0", "must be above 0"),
        (TASK + "dev = 3", "dev must be a path"),
        (TASK + "folds = 5", "cannot set 'folds'"),
        (TASK + 'dev = "C:\\daten"', "line 5.*single quotes"),
        (TASK.replace("test =", "dev ="), "needs the key test"),
        ("format_version = 2\n" + TASK, "newer geistmed"),
    ],
)
def test_a_mistake_is_named_with_its_file(text, message, tmp_path):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(GeistmedError, match=f"mine.toml.*{message}"):
        load_suite(tmp_path / "mine.toml", None, {})


@pytest.mark.parametrize(("name", "count"), [("geistbert", 6), ("medbert", 9)])
def test_a_shipped_suite_searches_and_names_scores_that_its_tasks_have(name, count, tmp_path):
    tasks = load_suite(name, None, {})
    assert len(tasks) == count
    for task in tasks:
        assert isinstance(task.settings, SearchSettings)
        assert task.source
        kind = task.settings.task
        stand_in = SearchSettings("", kind, "", "", test=toy.write(tmp_path, kind, "test", 12))
        assert Scorer(replace(task, settings=stand_in)).name.startswith(task.metric)


def test_a_shipped_suite_says_where_to_get_what_is_missing(cli, bert, tmp_path):
    options = ("--only", "ggponc", "--data", tmp_path, "--out", tmp_path / "out")
    message = cli("benchmark", "medbert", bert, *options).stderr
    assert "leitlinienprogramm-onkologie.de" in message
    assert "zenodo" not in message


def test_the_manuals_suite_loads(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "benchmark.md").read_text("utf-8")
    (tmp_path / "suite.toml").write_text(page.split("```")[1].removeprefix("toml"))
    tasks = load_suite(tmp_path / "suite.toml", None, {})
    assert [(task.name, task.settings.seeds) for task in tasks] == [
        ("identifiers", 3),
        ("codes", 3),
    ]

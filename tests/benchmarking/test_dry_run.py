"""What a benchmark says before its first run."""

from types import SimpleNamespace

import pytest

from geistmed import BenchmarkSettings, Document, benchmark
from geistmed.finetuning.benchmarking import cell
from geistmed.finetuning.labelled import Splitter
from geistmed.tasks.classify import CLASSIFY


def findings(count, form="Befund {}: Die Lunge ist frei."):
    return [Document(str(n), form.format(n), label="ab"[n % 2]) for n in range(count)]


def dry_run(model, folder, train, test):
    task = {"task": "classify", "train": train, "test": test, "epochs": 2, "seeds": 1}
    suite = {"tasks": {"findings": task | {"validate": False}}}
    return benchmark(BenchmarkSettings(suite, model, folder, dry_run=True))


def test_test_texts_that_differ_only_in_white_space_count_as_seen(bert, tmp_path, caplog):
    dry_run(bert, tmp_path, findings(12), findings(3, " Befund\xa0{}:Die Lunge\r\nist  frei.\n"))
    assert "also has 3 of the test texts" in caplog.text


def test_such_copies_are_not_split_into_training_and_validation():
    documents = findings(20) + findings(20, "Befund {}:\nDie Lunge ist frei.\n")
    for fold in Splitter(documents, CLASSIFY, 0).folds(4):
        assert list(fold[:20]) == list(fold[20:])


def test_neither_a_slow_first_pass_nor_a_tiny_test_set_inflates_the_estimate(
    bert, tmp_path, monkeypatch
):
    clock = SimpleNamespace(seconds=0.0, seen=set())

    def compute_logits(network, encoder, documents, hardware):
        """A pass takes 50 ms and 1 ms for each token, and a new shape 10 s more."""
        tokens = sum(len(window.input_ids) for encoded in documents for window in encoded.windows)
        clock.seconds += 0.05 + tokens / 1000 + 10 * (tokens not in clock.seen)
        clock.seen.add(tokens)
        return []

    monkeypatch.setattr(cell, "compute_logits", compute_logits)
    monkeypatch.setattr(cell, "time", SimpleNamespace(perf_counter=lambda: clock.seconds))
    train = findings(500, "a " * 18)  # 20 tokens with the special ones
    result = dry_run(bert, tmp_path, train, findings(2, "a"))
    assert result.estimated_seconds == pytest.approx(2 * 3 * 500 * 20 / 1000, rel=0.05)

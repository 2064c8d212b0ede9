"""An interrupted `predict` goes on to the very output of an unbroken one."""

import json
import os
import shutil
import signal
import stat
from contextlib import suppress
from pathlib import Path

import pytest

from geistmed.data.document import Document
from geistmed.data.readers import jsonl
from geistmed.errors import GeistmedError
from geistmed.grouping import groups_of
from geistmed.inference import backend, predict, resuming
from geistmed.inference.predictor import Predictor
from geistmed.inference.resuming import Corpus, Journal
from tests import tiny

TEXTS = [f"Quandel{n} Die Lunge " + "ist gut " * (n * 7 % 23) + "Knie" for n in range(40)]
JOURNAL = Path(".out.jsonl.geistmed-unfinished")
STORED = Path(__file__).parents[1] / "stored" / "1"


@pytest.fixture(autouse=True)
def _small_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(backend, "LOOK_AHEAD", 0.05)
    monkeypatch.setattr(resuming, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.chdir(tmp_path)
    write_data(TEXTS)


def write_data(texts):
    tiny.write_jsonl(Path("data.jsonl"), [{"text": text, "ward": 7} for text in texts])


@pytest.fixture
def interrupt(cli, monkeypatch):
    """Run `predict`, and send a signal when so many documents are done. Returns the outcome."""

    def run(*arguments, after=25, number=signal.SIGTERM):
        stream = Predictor.stream

        def disturbed(self, documents):
            for done, prediction in enumerate(stream(self, documents)):
                if done == after:
                    signal.raise_signal(number)
                yield prediction

        with monkeypatch.context() as patch:
            patch.setattr(Predictor, "stream", disturbed)
            return cli("predict", *arguments)

    return run


def content(path):
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [(file.relative_to(path), file.read_bytes()) for file in files]


@pytest.mark.parametrize(
    ("task", "options", "number"),
    [
        ("ner", "--out-format jsonl", signal.SIGINT),
        ("ner", "--out-format brat", getattr(signal, "SIGHUP", signal.SIGTERM)),
        ("ner", "--out-format excel --rows entities", signal.SIGTERM),
        ("ner", "--out-format cas", signal.SIGTERM),
        ("ner", "--out-format label-studio --threshold 0.5", signal.SIGTERM),
        ("multilabel", "--out-format csv --max-length 16 --truncate", signal.SIGTERM),
    ],
)
def test_a_resumed_run_writes_the_same_bytes(cli, learned, interrupt, task, options, number):
    command = (learned(task).out, "data.jsonl", *options.split(), "--json", "--out")
    unbroken = cli("predict", *command, "unbroken").json
    assert interrupt(*command, "out", after=11, number=number).code == 128 + number
    assert interrupt(*command, "out", "--resume", after=11, number=number).code == 128 + number
    # The model is not asked again for what is saved, or this signal would arrive.
    assert interrupt(*command, "out", "--resume", after=30).json == unbroken | {"out": "out"}
    assert content(Path("out")) == content(Path("unbroken"))
    assert not list(Path().rglob(".*"))


def test_the_data_is_read_twice_and_only_saved_predictions_are_rebuilt(
    cli, learned, interrupt, monkeypatch
):
    command, calls = (learned("ner").out, "data.jsonl", "--out", "out.jsonl", "--resume"), []
    interrupt(*command)
    saved = sum(len(json.loads(line)["results"]) for line in JOURNAL.read_bytes().splitlines()[1:])

    def counted(function):
        return lambda *given, **options: calls.append(function) or function(*given, **options)

    read, rebuild = predict.read_documents, predict._from_json
    monkeypatch.setattr(predict, "read_documents", counted(read))
    monkeypatch.setattr(predict, "_from_json", counted(rebuild))
    assert cli("predict", *command).code == 0
    assert (calls.count(read), calls.count(rebuild)) == (2, saved)
    assert 0 < saved < len(TEXTS)


def test_what_stays_after_an_interruption_is_private_and_holds_no_text(learned, interrupt):
    outcome = interrupt(learned("ner").out, "data.jsonl", "--out", "out.jsonl")
    assert "is saved. Pass --resume" in outcome.stderr
    assert sorted(os.listdir()) == [JOURNAL.name, "data.jsonl"]
    assert stat.S_IMODE(JOURNAL.stat().st_mode) == 0o600
    assert not any(word in JOURNAL.read_text() for word in ("Quandel", "Lunge", "ward"))


def test_resuming_needs_the_same_model_options_and_finished_documents(cli, learned, interrupt):
    model = shutil.copytree(learned("ner").out, Path("model"))
    command = ("data.jsonl", "--out", "out.jsonl", "--resume")
    interrupt(learned("ner").out, *command)
    saved = JOURNAL.read_bytes()
    assert (
        "another value of --max-length" in cli("predict", model, *command, "--max-length", 9).stderr
    )
    assert "another model" in cli("predict", learned("classify").out, *command).stderr
    for changed in (["Knie", *TEXTS[1:]], TEXTS[:5], TEXTS[::-1]):
        write_data(changed)
        assert "The data has changed" in cli("predict", model, *command).stderr
    assert (JOURNAL.read_bytes(), Path("out.jsonl").exists()) == (saved, False)

    write_data([*TEXTS[:30], "Die Wunde", *TEXTS[30:]])
    (model / "README.md").write_text("A new card.")
    assert "Resuming after" in cli("predict", model, *command).stderr
    assert Path("out.jsonl").read_text() == cli("predict", model, "data.jsonl").stdout


def test_a_new_run_discards_no_long_work(cli, learned, interrupt, monkeypatch):
    command = (learned("ner").out, "data.jsonl", "--out", "out.jsonl")
    interrupt(*command)
    with monkeypatch.context() as patch:
        patch.setattr(resuming, "SECONDS_WORTH_KEEPING", 1e-9)
        assert "Pass --resume to go on" in cli("predict", *command).stderr
    assert JOURNAL.exists()
    assert "less than a minute is discarded" in cli("predict", *command).stderr


def test_a_late_failure_of_the_writer_costs_no_finished_work(cli, learned, monkeypatch):
    def write_only_40(documents, stream, settings):
        list(zip(range(40), documents, strict=False))
        raise GeistmedError("The sheet is full.")

    write_data([*TEXTS, "Die Lunge"])
    command = ("predict", learned("ner").out, "data.jsonl", "--json", "--out")
    with monkeypatch.context() as patch:
        patch.setitem(vars(jsonl.WRITER), "write", write_only_40)
        assert "The sheet is full" in cli(*command, "out.jsonl").stderr
    assert "Resuming after" in cli(*command, "out.jsonl", "--resume").stderr
    assert cli(*command, "unbroken.jsonl").code == 0
    assert Path("out.jsonl").read_bytes() == Path("unbroken.jsonl").read_bytes()


def batch_sums(documents):
    """Results that depend on the batch: each is the number of characters in its three texts."""
    for batch in groups_of(documents, lambda _: 1, 3):
        yield [(document, sum(len(one.text) for one in batch)) for document in batch]


def run_journal(documents, stop=None):
    corpus = Corpus(lambda _: documents, lambda _: None).check_all("data")
    results = []
    with Journal(Path("out.jsonl"), True, {"top": 1}) as journal:
        for _, result in corpus.results("Adding", journal, batch_sums):
            if len(results) == stop:
                raise KeyboardInterrupt
            results.append(result)
    return results


DOCUMENTS = [Document(str(n), "a" * n) for n in range(11)]
SUMS = [3, 3, 3, 12, 12, 12, 21, 21, 21, 19, 19]


def test_a_journal_cut_at_any_byte_gives_the_unbroken_results():
    with pytest.raises(KeyboardInterrupt):
        run_journal(DOCUMENTS, stop=10)
    whole = JOURNAL.read_bytes()
    for size in range(0, len(whole), 7):
        JOURNAL.write_bytes(whole[:size])
        with pytest.raises(KeyboardInterrupt):
            run_journal(DOCUMENTS, stop=10)
        assert JOURNAL.read_bytes().count(b"\n") == whole.count(b"\n")
        assert run_journal(DOCUMENTS) == SUMS


def test_documents_that_are_added_join_the_last_batch():
    corpus = Corpus(lambda _: DOCUMENTS[:10], lambda _: None).check_all("data")
    with suppress(OSError), Journal(Path("out.jsonl"), True, {"top": 1}) as journal:
        list(corpus.results("Adding", journal, batch_sums))
        raise OSError("The disk is full.")
    assert JOURNAL.exists()
    assert run_journal(DOCUMENTS) == SUMS


def test_a_newer_journal_is_refused_and_kept():
    JOURNAL.write_text(json.dumps({"format_version": 2}) + "\n")
    with pytest.raises(GeistmedError, match="newer geistmed"):
        run_journal(DOCUMENTS)
    assert JOURNAL.exists()


def test_a_stored_journal_resumes(cli):
    shutil.unpack_archive(STORED / "predictors.tar.xz", filter="data")
    sample = STORED / "predict"
    shutil.copyfile(sample / "journal.jsonl", JOURNAL)
    outcome = cli("predict", "spans", sample / "data.jsonl", "--out", "out.jsonl", "--resume")
    assert "Resuming after 2 finished documents" in outcome.stderr
    written, expected = (
        list(map(json.loads, file.read_bytes().splitlines()))
        for file in (Path("out.jsonl"), sample / "expected.jsonl")
    )
    assert (len(written), written[:2]) == (4, expected[:2])

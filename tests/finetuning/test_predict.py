import json
import tracemalloc

import pytest
from rich.console import Console

import geistmed
from geistmed.cli import output
from geistmed.data.checks import MAX_CHARACTERS
from geistmed.data.document import Document, Entity, Relation
from geistmed.errors import GeistmedError
from geistmed.inference import backend
from geistmed.inference.predict import PredictSettings, apply_threshold, predict
from geistmed.inference.predictor import Predictor
from tests import tiny
from tests.finetuning import toy


def test_predictions_stream_in_input_order_without_the_gold_labels(cli, learned, tmp_path):
    model, texts = learned("ner").out, ["Die Lunge " + "ist " * size for size in (3, 400, 0, 40)]
    gold = [{"id": f"n{n}", "text": text, "label": "gold"} for n, text in enumerate(texts)]
    (tmp_path / "letter.txt").write_text("Öl und Knie", encoding="utf-8")
    sources = tiny.write_jsonl(tmp_path / "a.jsonl", gold), tmp_path / "letter.txt"
    printed = cli("predict", model, *sources).stdout
    rows = [json.loads(line) for line in printed.splitlines()]
    assert [row["id"] for row in rows] == ["n0", "n1", "n2", "n3", "letter"]
    assert all(row.keys() == {"id", "text", "entities"} for row in rows)
    assert rows[0]["entities"] == [
        {"start": 4, "end": 9, "label": "null", "score": pytest.approx(1, abs=0.2)}
        | {"text": "Lunge"}
    ]
    out = tmp_path / "out.jsonl"
    assert cli("predict", model, *sources, "--out", out, "--json").json["documents"] == 5
    assert out.read_text("utf-8") == printed


@pytest.mark.parametrize("task", toy.TASKS)
def test_scoring_the_predictions_is_evaluating(cli, learned, tmp_path, task):
    result, out = learned(task), tmp_path / "out.jsonl"
    test = result.out.parent / "test.jsonl"
    predict(PredictSettings(result.out, test, out))
    assert cli("score", test, out, "--task", task, "--json").json["metrics"] == result.metrics


def test_a_megabyte_is_read_to_its_last_line(learned):
    line = "Die ist und eine wurde gut oder".ljust(99) + "\n"
    text = line * 10_000 + "Die Wunde"
    last = Predictor(learned("ner").out, max_length=32)(text).entities[-1]
    assert (last.start, last.end, last.label) == (1_000_004, 1_000_009, "NA")


def test_ten_times_the_documents_take_no_more_memory(learned, tmp_path, monkeypatch):
    monkeypatch.setattr(backend, "LOOK_AHEAD", 0.02)  # so that few documents fill it
    monkeypatch.setattr("geistmed.data.streams.HEAD_BYTES", 2**16)  # and the file's samples
    monkeypatch.setattr("geistmed.data.layout.records.SAMPLE_CHARACTERS", 100_000)
    peaks = []
    for count in (100, 1000):  # the buffers hold about 75 documents
        rows = [{"text": f"{n} Knie" + " " * 6_000} for n in range(count)]
        data = tiny.write_jsonl(tmp_path / f"{count}.jsonl", rows)
        settings = PredictSettings(learned("classify").out, [data], tmp_path / "out.jsonl")
        tracemalloc.start()
        assert predict(settings).documents == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 1_000_000  # the further texts have 5.4 MB


def test_a_label_late_in_a_long_document_is_found_unless_it_is_cut(learned, caplog):
    model, text = learned("multilabel").out, "Die ist und eine " * 20 + "Lunge"
    assert "null" in Predictor(model, max_length=7)(text).labels
    truncating = Predictor(model, max_length=7, truncate=True)
    assert "null" not in truncating(text).labels
    assert truncating.cut_tokens == 76
    assert "Truncation cut 76 of 81 tokens" in caplog.text


def test_a_result_does_not_depend_on_the_other_documents(learned):
    predictor, texts = Predictor(learned("classify").out), ["Knie", tiny.text(40), "", "Die Lunge"]
    for text, together in zip(texts, predictor.stream(texts), strict=True):
        assert together.scores == pytest.approx(predictor(text).scores, abs=1e-5)


def test_one_text_is_shown_in_colour_and_stays_text(cli, learned, monkeypatch):
    terminal = Console(force_terminal=True, color_system="standard", no_color=False)
    monkeypatch.setattr(output, "stdout", terminal)
    shown = cli("predict", learned("ner").out, "--text", "Die Lunge ist gut\x1b").stdout
    assert shown.startswith("Die \x1b[1;36m[Lunge null]\x1b[0m ist gut\\x1b\n")
    pair = ("--text", "Die ist und gut", "--text-pair", "Die Wunde")
    assert cli("predict", learned("nli").out, *pair, "--json").json["label"] == "NA"
    assert "yes" in cli("predict", learned("nli").out, *pair).stdout


def test_pairs_are_read_or_refused(learned):
    with pytest.raises(GeistmedError, match="nli needs two texts"):
        Predictor(learned("nli").out)("Die Lunge")
    with pytest.raises(GeistmedError, match="ner reads one text"):
        Predictor(learned("ner").out)("Die Lunge", "Knie")
    documents = [Document("1", "Die ist", pair) for pair in ("Knie", "Wunde")]
    one, other = Predictor(learned("classify").out).stream(documents)
    assert one.scores != other.scores


def test_bad_input_is_refused_before_the_weights_load(cli, learned, bert, tmp_path, monkeypatch):
    model, folder = learned("ner").out, tmp_path / "data"
    monkeypatch.delattr(Predictor, "__init__")
    folder.mkdir()
    good = tiny.write_jsonl(folder / "good.jsonl", [{"text": "a"}])
    big = tiny.write_jsonl(
        tmp_path / "big.jsonl", [{"text": "a"}, {"text": "a" * MAX_CHARACTERS * 2}]
    )
    cases = {
        "no such file": (model, good, tmp_path / "missing.txt"),
        "line 2: the document has 10,000,000 characters": (model, big, "--out", tmp_path / "out"),
        "good.jsonl is also an input": (model, folder, "--out", good),
        "config.json belongs to a model": (model, good, "--out", model / "config.json"),
        "no head for any of the tasks": (bert, good),
        "either the data": (model,),
        "--text-pair goes with --text": (model, good, "--text-pair", "a"),
    }
    for message, arguments in cases.items():
        outcome = cli("predict", *arguments)
        assert (outcome.code, outcome.stdout) == (1, "")
        assert message in outcome.stderr
    assert not (tmp_path / "out").exists()


def test_skip_bad_lists_what_it_goes_past_and_changes_no_id(cli, learned, tmp_path):
    (folder := tmp_path / "in").mkdir()
    lines = ['{"text": "Knie", "fall": 7}', '{"text": "ab', '{"text": "a", "text_pair": "b"}']
    (folder / "a.jsonl").write_text("\n".join([*lines, '{"text": "Lunge"}']))
    (folder / "b.csv").write_text("id,text\nx,Die Wunde,zu viel\ny,Die Wunde ist gut\n")
    (folder / "c.docx").write_text("kaputt")
    command = ("predict", learned("ner").out, folder, "--out", out := tmp_path / "out.jsonl")
    assert (cli(*command).code, out.exists()) == (1, False)
    outcome = cli(*command, "--skip-bad")
    assert "Skipped 4" in outcome.stdout
    for place in ("a.jsonl, line 2", "a.jsonl, line 3", "b.csv, line 2", "c.docx"):
        assert outcome.stderr.count(place) == 1
    found = list(geistmed.read_documents(out))
    assert [one.id for one in found] == ["a.jsonl:1", "a.jsonl:4", "y"]
    assert found[0].meta == {"fall": 7}


def test_a_format_that_cannot_hold_the_task_is_refused_at_once(cli, learned, tmp_path):
    model = learned("classify").out
    data, out = model.parent / "test.jsonl", tmp_path / "out"
    outcome = cli("predict", model, data, "--out", out, "--out-format", "brat")
    assert "cannot hold a document's label" in outcome.stderr
    assert not out.exists()


def test_a_threshold_drops_entities_with_their_relations_and_labels_with_their_evidence():
    entities = tuple(Entity(n, n + 1, "X", score) for n, score in enumerate([0.4, 0.5, None, 0.9]))
    relations = (Relation("a", 0, 1, 0.9), Relation("b", 3, 1, 0.5), Relation("c", 1, 2, 0.4))
    kept = apply_threshold(Document("1", "abcd", entities=entities, relations=relations), 0.5)
    assert [entity.text for entity in kept.entities] == ["b", "c", "d"]
    assert kept.relations == (Relation("b", 2, 0),)

    scores, evidence = {"I10": 0.7, "E11": 0.3}, {"I10": [], "E11": []}
    coded = Document("1", "a", labels=("I10", "E11"), scores=scores, evidence=evidence)
    kept = apply_threshold(coded, 0.5)
    assert (kept.labels, kept.scores, list(kept.evidence)) == (("I10",), scores, ["I10"])
    assert apply_threshold(coded, 0.8).labels == ()
    classified = Document("1", "a", label="I10", scores=scores)
    assert [apply_threshold(classified, p).label for p in (0.7, 0.71)] == ["I10", None]


def test_the_commands_threshold_is_a_filter_on_its_scores(cli, learned):
    model = learned("ner").out

    def entities(*arguments):
        lines = cli("predict", model, *arguments).stdout.splitlines()
        return [entity for line in lines for entity in json.loads(line)["entities"]]

    every = entities(data := model.parent / "test.jsonl")
    middle = sorted(entity["score"] for entity in every)[len(every) // 2]
    sure = entities(data, "--threshold", middle)
    assert sure == [entity for entity in every if entity["score"] >= middle] != every
    assert entities("--text", "Die Lunge", "--json", "--threshold", 1) == []
    assert "must be from 0 to 1" in cli("predict", model, data, "--threshold", 90).stderr


def test_a_list_of_texts_gives_a_list(learned):
    predictor, texts = Predictor(learned("classify").out), ["Die Lunge", "Die Wunde ist gut"]
    found = predictor(texts)
    assert [(document.text, document.label) for document in found] == [
        (text, predictor(text).label) for text in texts
    ]
    assert (len(predictor(texts[:1])), predictor([])) == (1, [])
    assert [document.text_pair for document in predictor(texts, texts[::-1])] == texts[::-1]
    with pytest.raises(GeistmedError, match="one string for each text"):
        predictor(texts, texts[:1])

import json
import subprocess
import sys

import pandas
import pytest
from scipy.stats import binomtest
from sklearn.metrics import precision_recall_fscore_support

import geistmed
from geistmed import CompareSettings, GeistmedError, compare
from geistmed.data.reading import read_documents
from geistmed.inference.evaluation.score import ScoreSettings, score
from tests import tiny
from tests.tiny import write_jsonl

GOLD = [{"text": f"Text {n}", "label": label} for n, label in enumerate("aaaabbc")]


def labelled(labels):
    return [row | {"label": label} for row, label in zip(GOLD, labels, strict=True)]


@pytest.fixture
def scored(cli, tmp_path):
    def run(gold, predicted, *options, task="classify"):
        files = (
            write_jsonl(tmp_path / "g.jsonl", gold),
            write_jsonl(tmp_path / "p.jsonl", predicted),
        )
        return cli("score", *files, "--task", task, *options)

    return run


def test_predictions_are_matched_by_their_text_in_any_order(scored):
    metrics = scored(GOLD, labelled("aaaabbb")[::-1], "--json").json["metrics"]
    assert metrics["accuracy"] == pytest.approx(6 / 7)
    assert "auroc" not in metrics


def test_ids_tell_copies_of_a_text_apart(scored):
    gold = [{"id": label, "text": "gleich", "label": label} for label in "ab"]
    assert scored(gold, gold[::-1], "--json").json["metrics"]["accuracy"] == 1


@pytest.mark.parametrize(
    ("predicted", "message"),
    [
        (GOLD[:-1], "1 gold document has no prediction, first"),
        ([*GOLD, GOLD[0]], "1 prediction has no gold document"),
        ([{"text": "Test 0", "label": "a"}, *GOLD[1:]], "p.jsonl, line 1 at character 3"),
        ([{"text": row["text"]} for row in GOLD], "label"),
    ],
)
def test_a_mismatch_is_an_error(scored, predicted, message):
    outcome = scored(GOLD, predicted)
    assert outcome.code == 1
    assert message in outcome.stderr


def test_a_metric_must_exist_and_suit_the_task(scored):
    assert "no metric 'bleu'" in scored(GOLD, GOLD, "--metric", "bleu").stderr
    assert "is for the task ner" in scored(GOLD, GOLD, "--metric", "germeval2014").stderr


def test_germeval_2018_is_not_the_mean_f1(scored):
    metrics = scored(GOLD, labelled("abbbbcc"), "--metric", "germeval2018", "--json").json[
        "metrics"
    ]
    p, r, f1, _ = precision_recall_fscore_support([*"aaaabbc"], [*"abbbbcc"], average="macro")
    assert [metrics[x] for x in ("precision", "recall", "f1", "macro_f1")] == pytest.approx(
        [p, r, 2 * p * r / (p + r), f1]
    )
    assert metrics["f1"] > metrics["macro_f1"] + 0.05


def test_the_columns_of_a_table_do_not_apply_to_json_lines(cli, tmp_path):
    table = tmp_path / "gold.csv"
    table.write_text("Brief;Fach\n" + "".join(f"{x['text']};{x['label']}\n" for x in GOLD))
    options = ("--task", "classify", "--text-column", "Brief", "--label-column", "Fach", "--json")
    outcome = cli("score", table, write_jsonl(tmp_path / "p.jsonl", GOLD), *options)
    assert outcome.json["metrics"]["f1"] == 1


def test_labels_reach_the_terminal_as_text(scored):
    rows = [{"text": "x", "label": "[red]\x1b[2J"}, {"text": "y", "label": "b"}]
    assert "[red]\\x1b[2J" in scored(rows, rows).stdout


def tag_file(file, *levels):
    rows = zip("1234", ["FC", "Bayern", "München", "siegt"], *map(str.split, levels), strict=True)
    file.write_text("".join("\t".join(row) + "\n" for row in rows), encoding="utf-8")
    return file


@pytest.mark.parametrize(
    ("outer", "inner", "precision", "recall"),
    [
        ("B-ORG I-ORG I-ORG O", "O O B-LOC O", 1, 1),
        ("I-ORG I-ORG I-ORG O", "O O O O", 1, 0.5),  # an I after O begins a chunk
        ("B-ORG I-LOC I-ORG O", "O O B-LOC O", 0.5, 0.5),  # one wrong chunk, not three
        ("O O B-LOC O", "O O O O", 0, 0),  # on the wrong level
        ("B-ORGpart I-ORGpart I-ORGpart O", "O O O O", 0, 0),
    ],
)
def test_germeval_2014_rules(tmp_path, outer, inner, precision, recall):
    gold = tag_file(tmp_path / "gold.tsv", "B-ORG I-ORG I-ORG O", "O O B-LOC O")
    predicted = tag_file(tmp_path / "predicted.tsv", outer, inner)
    metrics = score(ScoreSettings(gold, predicted, "ner", "germeval2014")).metrics
    assert (metrics["precision"], metrics["recall"]) == (precision, recall)


def test_gold_and_predictions_in_one_file_are_not_confused(tmp_path):
    both = tag_file(tmp_path / "both.tsv", "B-ORG O B-LOC O", "O O O O", "B-ORG O O O", "O O O O")
    assert score(ScoreSettings(both, both, "ner")).metrics["recall"] == 0.5


def test_tags_in_no_scheme_are_an_error(cli, tmp_path):
    file = tag_file(tmp_path / "tags.conll", "ORG ORG ORG O", "O O LOC O")
    outcome = cli("score", file, file, "--task", "ner", "--metric", "germeval2014")
    assert outcome.code == 1
    assert "no known scheme" in outcome.stderr


def test_germeval_2014_reference_values(shared_data):
    folder = shared_data / "germeval2014"
    files = folder / "NER-de-test.tsv", folder / "scored-predictions.tsv"
    metrics = score(ScoreSettings(*files, "ner", "germeval2014")).metrics
    figures = [round(100 * metrics[x], 2) for x in ("precision", "recall", "f1", "outer_f1")]
    assert figures == [81.42, 79.53, 80.46, 82.46]


def test_json_lines_get_their_levels_from_nesting(tmp_path):
    gold = tag_file(tmp_path / "gold.tsv", "B-ORG I-ORG I-ORG O", "O O B-LOC O")
    [row] = [document.to_dict() for document in read_documents(gold, task="ner")]

    def figures(entities):
        predicted = write_jsonl(tmp_path / "p.jsonl", [row | {"entities": entities}])
        metrics = score(ScoreSettings(gold, predicted, "ner", "germeval2014")).metrics
        return metrics["recall"], metrics["outer_f1"]

    assert figures(row["entities"][::-1]) == (1, 1)
    assert figures(row["entities"][:1]) == (0.5, 1)
    assert figures(row["entities"][1:]) == (0, 0)


def test_scoring_imports_no_torch(tmp_path):
    file = write_jsonl(tmp_path / "gold.jsonl", GOLD)
    program = "import sys; sys.modules['torch'] = None; from geistmed.cli import main; main()"
    arguments = ["score", file, file, "--task", "classify", "--json"]
    done = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True)
    assert json.loads(done.stdout)["metrics"]["f1"] == 1
    assert b"the same file" in done.stderr


def test_a_blank_at_a_spans_edge_is_no_part_of_it(cli, tmp_path):
    files = [
        tiny.write_jsonl(
            tmp_path / f"{start}.jsonl", [{"text": "Zu\u00a0Öz \n", "label": [[start, end, "X"]]}]
        )
        for start, end in ((2, 7), (3, 5))
    ]
    assert cli("score", *files, "--task", "ner", "--json").json["metrics"]["f1"] == 1


def test_data_in_memory_scores_as_its_file_does(scored):
    predicted = labelled("aaaabbb")
    expected = scored(GOLD, predicted, "--json").json["metrics"]
    table = pandas.DataFrame(GOLD).rename(columns={"text": "Brief", "label": "Fach"})
    named = {"text_column": "Brief", "label_column": "Fach"}
    for gold, columns in ((iter(GOLD), {}), (table, named)):
        assert score(ScoreSettings(gold, predicted, "classify", **columns)).metrics == expected


def test_compare_takes_each_prediction_from_a_file_or_from_memory(tmp_path):
    file = write_jsonl(tmp_path / "poor.jsonl", labelled("bbbbbbb"))
    systems = [file, pandas.DataFrame(labelled("aaaabbb")), iter(GOLD)]
    result = compare(CompareSettings(GOLD, systems, "classify"))
    assert result.f1 == pytest.approx([2 / 7, 6 / 7, 1])
    assert [gain.predicted for gain in result.differences] == ["prediction 2", "prediction 3"]
    for single in (file, [file], GOLD, pandas.DataFrame(GOLD)):
        with pytest.raises(GeistmedError, match="two or more predictions"):
            CompareSettings(GOLD, single, "classify")


def test_saved_predictions_give_no_auroc_for_entities(tmp_path):
    gold = tag_file(tmp_path / "gold.tsv", "B-ORG O O O", "O O O O")
    with pytest.raises(GeistmedError, match="geistmed evaluate"):
        score(ScoreSettings(gold, gold, "ner", "medbert"))


@pytest.mark.parametrize(("documents", "is_clear"), [(2, False), (5, False), (6, True)])
def test_a_few_documents_that_all_agree_show_no_more_than_a_sign_test(documents, is_clear):
    right, wrong = ([{"text": f"Text {n}", "label": x} for n in range(documents)] for x in "ab")
    result = geistmed.compare(geistmed.CompareSettings(right, [wrong, right], "classify"))
    assert result.differences[0].more_than_noise is is_clear
    assert (binomtest(documents, documents).pvalue < 0.05) == is_clear

import random
from html.parser import HTMLParser

import pytest
import transformers
from scipy.stats import mannwhitneyu

from geistmed import EvaluateSettings, evaluate
from geistmed.data.document import Document, Entity
from geistmed.inference.evaluation.report.page import confusion, curves, worst_mistakes
from geistmed.tasks.classify import CLASSIFY
from geistmed.tasks.ner import NER
from tests import tiny
from tests.finetuning import toy

SCRIPT = '"><script>alert(1)</script><img src=x>{{ 7 * 7 }}'


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(file.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("task", toy.TASKS)
def test_the_page_shows_text_and_labels_as_text_and_loads_nothing(cli, learned, tmp_path, task):
    label, model = f"L{SCRIPT}", learned(task).out
    labels = {
        "label": label,
        "labels": [label],
        "entities": [{"start": 0, "end": 3, "label": label}],
    }
    row = {"id": f"I{SCRIPT}", "text": f"Die Knie T{SCRIPT}", **labels}
    row |= {"text_pair": f"P{SCRIPT}"} if task == "nli" else {}
    data = tiny.write_jsonl(tmp_path / "<b>.jsonl", [row])
    data.write_bytes(data.read_bytes() + (model.parent / "test.jsonl").read_bytes())
    before = sorted(model.iterdir())

    outcome = cli("evaluate", model, data, "--report", tmp_path / "report.html", "--json")
    page = Page(tmp_path / "report.html")
    assert not page.tags & {"script", "img", "link", "iframe", "a", "b"}
    assert not page.attributes & {"src", "href"}
    assert f"I{SCRIPT}" in page.text
    assert label in page.text
    assert task == "ner" or f"T{SCRIPT}" in page.text  # else the model's marks may divide it
    assert f"{outcome.json['metrics']['f1']:.3f}" in page.text
    assert ("Confusion" in page.text, "svg" in page.tags) == (task != "multilabel", task != "ner")
    assert "The model lacks these labels" in outcome.stderr
    assert sorted(model.iterdir()) == before


def test_the_page_goes_into_no_model_folder_and_over_no_input(cli, learned, bert, tmp_path):
    model = learned("ner").out
    data = model.parent / "test.jsonl"
    (tmp_path / "link").symlink_to(model)
    for folder in (model, model / "new" / "deeper", tmp_path / "link", bert):
        outcome = cli("evaluate", model, data, "--report", folder / "report.html")
        assert "inside the model folder" in outcome.stderr
        assert not (folder / "report.html").exists()
    assert "is also an input" in cli("evaluate", model, data, "--report", data).stderr


def test_evaluate_gives_the_official_metric_of_a_file_of_tags(cli, learned, tmp_path):
    gold = tmp_path / "gold.tsv"
    gold.write_text("#\tsource\n1\tDie\tO\tO\n2\tLunge\tB-null\tB-NA\n3\tist\tO\tO\n4\tgut\tO\tO\n")
    outcome = cli("evaluate", learned("ner").out, gold, "--metric", "germeval2014", "--json")
    assert [outcome.json["metrics"][x] for x in ("precision", "recall", "outer_f1")] == [1, 0.5, 1]


def test_overlapping_errors_are_marked_in_the_text():
    text = "Dr. Anna Berg aus Köln, 2024"
    gold = Document(
        "1", text, entities=(Entity(4, 13, "N"), Entity(18, 22, "L"), Entity(24, 28, "D"))
    )
    guess = Document(
        "1", text, entities=(Entity(0, 8, "N"), Entity(18, 22, "N"), Entity(24, 28, "D"))
    )
    wrong, [mistake] = worst_mistakes(NER, [gold, gold], [gold, guess])
    [pieces] = mistake.passages
    assert wrong == 1
    assert "".join(piece.text for piece in pieces) == text
    assert [(piece.text, piece.kind) for piece in pieces if piece.kind] == [
        ("Dr. ", "spurious"),
        ("Anna", "both"),
        (" Berg", "missed"),
        ("Köln", "both"),
        ("2024", "right"),
    ]
    matrix = confusion([gold], [guess])
    assert matrix.labels == ["D", "L", "N", None]
    assert matrix.rows == [[1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1], [0, 0, 1, 0]]


def test_the_most_confident_errors_come_first_and_a_shortened_text_says_so():
    gold = [Document(str(n), "x" * 3005, label=label) for n, label in enumerate("aabb")]
    predicted = [Document("", "", label="b", scores={"a": x, "b": 1 - x}) for x in (0.4, 0.1, 0, 0)]
    _, mistakes = worst_mistakes(CLASSIFY, gold, predicted)
    assert [(x.id, x.labels) for x in mistakes] == [
        ("1", {"a (0.10)": "missed", "b (0.90)": "spurious"}),
        ("0", {"a (0.40)": "missed", "b (0.60)": "spurious"}),
    ]
    assert mistakes[0].note == "5 more characters are not shown"
    assert curves(CLASSIFY, gold, predicted)[0].roc == "0,300 0,150 0,0 300,0"


def test_the_auroc_of_entities_ranks_words_by_the_stock_models_probabilities(learned):
    folder, rng = learned("ner").out, random.Random(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForTokenClassification.from_pretrained(folder)
    tags = [model.config.label2id[tag] for tag in ("B-NA", "I-NA")]
    rows, ranked = [], {True: [], False: []}
    for _ in range(12):
        # The gold word is any word, so that the ranking is far from perfect.
        words = ["Wunde", *rng.sample(toy.FILLER, 3)]
        marked, text = rng.choice(words[:2]), " ".join(words)
        start = text.index(marked)
        rows.append({"text": text, "label": [[start, start + len(marked), "NA"]]})
        inputs = tokenizer(text, return_tensors="pt")
        probabilities = model(**inputs).logits[0].softmax(-1)[:, tags].sum(-1).tolist()
        for index, word in enumerate(words):
            ranked[word == marked].append(probabilities[inputs.word_to_tokens(index).start])
    expected = mannwhitneyu(ranked[True], ranked[False]).statistic / (12 * 36)
    metrics = evaluate(EvaluateSettings(folder, rows, "medbert")).metrics
    assert 0.5 < expected < 0.99
    assert metrics["token_auroc"] == pytest.approx(expected, abs=1e-3)

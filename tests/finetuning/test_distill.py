"""Distilling tiny teachers of every kind."""

import json
import random
import re
import shutil
from collections import Counter
from functools import cache
from itertools import chain

import numpy as np
import pytest
import torch
from scipy.special import expit, rel_entr, softmax
from sklearn.metrics import f1_score

import geistmed
from geistmed import DistillSettings, Document, GeistmedError, Predictor
from geistmed.finetuning.distilling import lessons
from geistmed.finetuning.distilling.corpus import copy_count
from geistmed.finetuning.distilling.lessons import DistillJob
from geistmed.finetuning.distilling.teacher import Teacher
from geistmed.hub.parts import TASK_STATE
from tests import tiny
from tests.finetuning import toy

MAX_COPIES = "geistmed.finetuning.distilling.corpus.MAX_COPIES"


def texts(task, count=120):
    rng = random.Random("corpus")
    rows = (toy.row(task, rng, rng.randint(3, 6)) for _ in range(count))
    return [{name: row[name] for name in ("text", "text_pair") if name in row} for row in rows]


def untrained(folder, auto_class="AutoModelForSequenceClassification", **fields):
    """A teacher as another tool would have stored it."""
    fields = {"initializer_range": 0.2, "num_hidden_layers": 3} | fields
    return tiny.save_source(folder / "teacher", auto_class=auto_class, **fields)


def distill(teacher, corpus, out, **settings):
    given = {"epochs": 1, "batch_size": 16, "lr": 3e-3, "device": "cpu"} | settings
    return geistmed.distill(DistillSettings(teacher, corpus, out, **given))


@pytest.fixture(autouse=True)
def few_copies():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(MAX_COPIES, 1)
        yield


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    """A model of two layers that has learned a task's toy problem. Its data lies beside it."""

    @cache
    def build(task):
        folder = tmp_path_factory.mktemp(task)
        if task == "spans":
            source = toy.long_source(folder, "farsight", num_hidden_layers=2)
        else:
            source = toy.source(folder / "source", num_hidden_layers=2)
        files = toy.data(folder, "ner" if task == "spans" else task, 192)
        epochs = 10 if task == "multilabel" else 4
        return toy.train(source, task, folder, **files, epochs=epochs, max_length=24).out

    return build


@pytest.mark.parametrize(
    "task",
    ["ner", *(pytest.param(task, marks=pytest.mark.slow) for task in ("multilabel", "spans"))],
)
def test_a_student_learns_from_unlabelled_text_alone(teacher, task, tmp_path):
    model, test = teacher(task), teacher(task).parent / "test.jsonl"
    corpus = texts("multilabel" if task == "multilabel" else "ner", 200)
    result = distill(model, corpus, tmp_path / "out", test=test, epochs=5)
    assert result.metrics["agreement"] > 0.9
    assert result.metrics["f1"] > result.teacher_metrics["f1"] - 0.05 > 0.85
    for folder, scores in ((model, result.teacher_metrics), (result.out, result.metrics)):
        assert (
            geistmed.evaluate(geistmed.EvaluateSettings(folder, test)).metrics["f1"] == scores["f1"]
        )

    before, after = (json.loads((f / "config.json").read_text()) for f in (model, result.out))
    assert after["num_hidden_layers"] == 1
    for name in (*before[TASK_STATE]["settings"], TASK_STATE, "id2label", "model_type"):
        assert after.get(name) == before.get(name)
    step = toy.last_step(result.out)
    assert (step["command"], step["settings"]["max_length"]) == ("distill", 24)
    card = (result.out / "README.md").read_text("utf-8")
    assert "agreement with its teacher" in card
    assert f"{result.metrics['speedup']:.1f} times" in card


@pytest.mark.slow
def test_the_command_writes_an_ordinary_model_with_the_tasks_files(teacher, cli, tmp_path):
    model = shutil.copytree(teacher("ner"), tmp_path / "teacher")
    config = json.loads((model / "config.json").read_text())
    config[TASK_STATE]["files"] = ["rules.json"]
    (model / "config.json").write_text(json.dumps(config))
    (model / "rules.json").write_text("[1]")
    corpus, out = tiny.write_jsonl(tmp_path / "corpus.jsonl", texts("ner")), tmp_path / "out"
    data = teacher("ner").parent
    labelled = ("--train", data / "train.jsonl", "--test", data / "test.jsonl")
    rates = ("--epochs", 3, "--lr", 3e-3, "--batch-size", 16)
    outcome = cli("distill", model, corpus, "--out", out, *labelled, *rates)
    assert re.search(r"agreement.*speedup.*with 1 of 2 layers", outcome.stdout, re.DOTALL)
    assert "rules.json" in geistmed.push(geistmed.PushSettings(out, "a/b", dry_run=True)).files
    exported = geistmed.export(geistmed.ExportSettings(out, tmp_path / "onnx", to="onnx")).out
    for folder in (out, exported):
        assert [entity.text for entity in Predictor(folder)("Die Lunge ist").entities] == ["Lunge"]


@pytest.mark.parametrize("has_labels", [False, True])
def test_a_small_corpus_gets_copies_with_other_mentions(teacher, tmp_path, monkeypatch, has_labels):
    monkeypatch.setattr(MAX_COPIES, 3)
    asked, add = [], lessons.Lessons.add

    def watched(self, network, documents, *arguments, **keywords):
        asked.append(list(documents))
        return add(self, network, asked[-1], *arguments, **keywords)

    monkeypatch.setattr(lessons.Lessons, "add", watched)
    monkeypatch.setitem(toy.SIGNS, "Lunge", toy.SIGNS["Knie"])  # two mentions of one label
    model = teacher.__wrapped__("ner")  # not the cached one, which has one mention for each
    labelled = list(Predictor(model).stream(row["text"] for row in texts("ner", 60)[40:]))
    train = labelled if has_labels else None
    result = distill(model, texts("ner", 40), tmp_path / "out", train=train)
    assert toy.last_step(result.out)["settings"]["swapped_copies"] == 3

    *read, copied = asked
    originals = train or list(Predictor(model).stream(read[0]))
    mentions = {e.text for d in Predictor(model).stream(chain(*read)) for e in d.entities}
    assert any(copy.text != d.text for copy, d in zip(copied, 3 * originals, strict=True))
    for copy, original in zip(copied, 3 * originals, strict=True):
        edges = [0, *(edge for e in original.entities for edge in (e.start, e.end)), None]
        contexts = [original.text[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True)]
        slot = f"(?:{'|'.join(map(re.escape, mentions))})"
        assert re.fullmatch(slot.join(map(re.escape, contexts)), copy.text)
        assert copy.entities is None


@pytest.mark.parametrize(("tokens", "wanted"), [(10, 10), (40_000, 5), (130_000, 0), (10**9, 0)])
def test_copies_fade_out_as_the_corpus_grows(monkeypatch, tokens, wanted):
    monkeypatch.setattr(MAX_COPIES, 10)
    assert copy_count(tokens, tokens) == wanted


def test_the_divergences_are_those_of_the_probabilities():
    student, teacher = np.random.default_rng(0).normal(0, 3, (2, 7, 4))
    tensors, heat = (torch.tensor(student), torch.tensor(teacher)), lessons.TEMPERATURE
    wanted = rel_entr(softmax(teacher / heat, 1), softmax(student / heat, 1)).sum()
    assert lessons.softmax_divergence(*tensors) == pytest.approx(heat**2 * wanted)
    yes, no = (rel_entr(expit(s * teacher / heat), expit(s * student / heat)) for s in (1, -1))
    assert lessons.sigmoid_divergence(*tensors) == pytest.approx(heat**2 * (yes + no).mean(1).sum())


def test_labels_overrule_a_teacher_that_is_unsure(tmp_path):
    labels = dict(enumerate(toy.SIGNS.values()))
    model = untrained(tmp_path, id2label=labels, hidden_dropout_prob=0.0, num_attention_heads=4)
    files = toy.data(tmp_path, "classify", 192)
    given = {"train": files["train"], "test": files["test"], "epochs": 6}
    result = distill(model, texts("classify", 30), tmp_path / "out", **given)
    assert result.teacher_metrics["accuracy"] < 0.6 < 0.8 < result.metrics["accuracy"]


def test_the_agreement_is_measured_on_text_that_was_not_learned(tmp_path, monkeypatch):
    model, read, outputs = untrained(tmp_path), [], Teacher.outputs

    def watched(self, network, documents):
        for encoded, logits in outputs(self, network, documents):
            read.append((network.config.num_hidden_layers, encoded.document))
            yield encoded, logits

    monkeypatch.setattr(Teacher, "outputs", watched)
    corpus = [
        Document(str(number), f"{tiny.text(1, number)} {number}", meta={"patient": number % 20})
        for number in range(100)
    ]
    test = [Document("test", "Die Lunge", label="LABEL_0", meta={"patient": 3})]
    result = distill(model, corpus, tmp_path / "out", test=test, group_column="patient", epochs=2)
    by_teacher, by_student = (
        [int(d.id) for layers, d in read if layers == wanted and d.text[-1].isdecimal()]
        for wanted in (3, 1)
    )
    assert Counter(by_teacher) == Counter(number for number in range(100) if number % 20 != 3)
    assert sorted(Counter(number % 20 for number in by_student).values()) == [5, 5]
    sizes = [(data["role"], data["documents"]) for data in toy.last_step(result.out)["data"]]
    assert sizes == [("train", 85), ("validation", 10), ("test", 1)]

    held_out = [corpus[number] for number in by_student]
    labels = ([d.label for d in Predictor(f).stream(held_out)] for f in (model, result.out))
    assert result.metrics["agreement"] == pytest.approx(f1_score(*labels, average="macro"))


def test_neither_resuming_nor_smaller_passes_change_the_student(tmp_path, monkeypatch):
    tags = dict(enumerate(["O", *(f"{p}-{label}" for label in toy.SIGNS.values() for p in "BI")]))
    head = "AutoModelForTokenClassification"
    model = untrained(tmp_path, head, id2label=tags)
    corpus, out = texts("ner", 50), tmp_path / "out"
    given = {"epochs": 2, "save_every": 5, "train": toy.write(tmp_path, "ner", "train", 5)}
    whole = distill(model, corpus, tmp_path / "whole", **given)
    monkeypatch.setattr(DistillJob, "validate", lambda _, model, step: step and 1 / 0)
    with pytest.raises(ZeroDivisionError):  # after the last step
        distill(model, corpus, out, **given)
    assert sorted(path.name for path in out.iterdir()) == ["checkpoint-5", "checkpoint-8"]
    shutil.rmtree(out / "checkpoint-8")  # so that steps are left to do
    monkeypatch.delattr(Teacher, "outputs")  # the refusal must come before the teacher's pass
    with pytest.raises(GeistmedError, match="other data"):
        distill(model, corpus[1:], out, **given, resume=True)
    monkeypatch.undo()
    resumed = distill(model, corpus, out, **given, resume=True)
    torch.testing.assert_close(toy.weights(out), toy.weights(whole.out), rtol=0, atol=0)
    assert resumed.metrics["agreement"] == whole.metrics["agreement"]
    assert not list(out.glob("checkpoint-*"))

    dropless = untrained(tmp_path / "dropless", head, id2label=tags, hidden_dropout_prob=0.0)
    at_once, in_parts = (
        distill(dropless, corpus, tmp_path / str(rows), **given, micro_batch_size=rows).out
        for rows in (16, 3)
    )
    name = "classifier.weight"
    torch.testing.assert_close(toy.weights(at_once)[name], toy.weights(in_parts)[name])


def test_what_cannot_be_distilled_is_refused(bert, tmp_path):
    model, corpus = untrained(tmp_path), texts("classify")
    coder = untrained(
        tmp_path / "coder", "AutoModelForTokenClassification", finetuning_task="coding"
    )
    refusals = {
        "has no head": (bert, corpus, {}),
        "cannot be distilled": (coder, corpus, {}),
        "fewer layers than the 3": (model, corpus, {"layers": 3}),
        "too few different texts": (model, ["Die Lunge ist gut."] * 5, {}),
        "too few different": (model, [{"text": " "}], {}),
        "knows none of the labels": (model, corpus, {"train": [{"text": "a b", "label": "x"}]}),
        "all of its layers": (model, corpus, {"lora": True}),
    }
    for message, (source, given, settings) in refusals.items():
        with pytest.raises(GeistmedError, match=message):
            distill(source, given, tmp_path / "out", **settings)
        assert not list((tmp_path / "out").glob("*"))


@pytest.mark.slow
def test_relations_reach_the_student_through_the_teachers_predictions(tmp_path):
    rng, rows = random.Random(0), []
    for _ in range(160):
        before, between = rng.choices(toy.FILLER, k=rng.randint(1, 3)), rng.choice(["ist", "oder"])
        text = " ".join([*before, "Knie", between, "Wunde"])
        spans = [(text.index(word), len(word), word) for word in ("Knie", "Wunde")]
        entities = [{"start": at, "end": at + size, "label": word} for at, size, word in spans]
        links = [{"label": "has", "head": 0, "tail": 1}] if between == "ist" else []
        rows.append({"text": text, "entities": entities, "relations": links})
    source = toy.source(tmp_path / "source", num_hidden_layers=2)
    model = toy.train(source, "relations", tmp_path, train=rows, epochs=6, augment=False).out
    corpus = [{"text": row["text"]} for row in rows]
    result = distill(model, corpus, tmp_path / "student", epochs=8)
    assert result.metrics["agreement"] > 0.9
    predicted = Predictor(result.out).stream(["Die Knie ist Wunde", "Die Knie oder Wunde"])
    assert [len(document.relations) for document in predicted] == [1, 0]


def test_a_narrow_student_keeps_only_its_teachers_word_vectors(teacher, tmp_path):
    model, test = teacher("ner"), teacher("ner").parent / "test.jsonl"
    result = distill(
        model, texts("ner", 200), tmp_path / "out", width=64, layers=1, epochs=4, test=test
    )
    assert result.metrics["f1"] >= result.teacher_metrics["f1"] - 0.05
    assert torch.equal(
        toy.weights(result.out)["convbert.embeddings.word_embeddings.weight"],
        toy.weights(model)["bert.embeddings.word_embeddings.weight"],
    )
    assert (
        geistmed.evaluate(geistmed.EvaluateSettings(result.out, test)).metrics["f1"]
        == result.metrics["f1"]
    )
    with pytest.raises(GeistmedError, match="multiple of 64"):
        distill(model, [], tmp_path / "odd", width=100)


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_a_classifier_has_a_narrow_student_too(family, tmp_path):
    model = untrained(tmp_path, family=family, id2label={0: "a", 1: "b"})
    result = distill(model, texts("classify", 40), tmp_path / "out", width=64)
    assert Predictor(result.out)("Die Lunge").label in ("a", "b")

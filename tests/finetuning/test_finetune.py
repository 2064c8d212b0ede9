import json
import random
import shutil
from collections import Counter

import pytest
import torch
import transformers

from geistmed import plugins
from geistmed.data.document import Document
from geistmed.data.reading import read_documents
from geistmed.errors import GeistmedError
from geistmed.finetuning.labelled import LabelledData, Splitter
from geistmed.finetuning.learner import Run
from geistmed.finetuning.learners.loop import FinetuneJob
from geistmed.finetuning.runner import Runner
from geistmed.finetuning.settings import FinetuneSettings
from geistmed.inference.evaluation.evaluate import EvaluateSettings, evaluate
from geistmed.inference.predictor import Predictor
from geistmed.tasks.classify import CLASSIFY
from tests import tiny
from tests.finetuning import toy


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("task", toy.TASKS)
def test_a_toy_problem_is_learned_and_the_auto_classes_predict_the_same(learned, task, lora):
    result = learned(task, lora)
    out, test = result.out, result.out.parent / "test.jsonl"
    assert result.scored_on == "test"
    assert result.metrics["f1"] > 0.95
    assert evaluate(EvaluateSettings(out, test)).metrics == result.metrics

    model = getattr(transformers, plugins.load("tasks", task).auto_class).from_pretrained(out)
    tokenizer, names = transformers.AutoTokenizer.from_pretrained(out), model.config.id2label
    for document in Predictor(out).stream(read_documents(test)):
        inputs = tokenizer(document.text, document.text_pair, return_tensors="pt")
        logits = model(**inputs).logits[0].detach()
        if task == "ner":
            tags = enumerate(names[int(index)] for index in logits.argmax(-1))
            found = [(*inputs.token_to_chars(i), x[2:]) for i, x in tags if 0 < i < len(logits) - 1]
            assert [x for x in found if x[2]] == [
                (e.start, e.end, e.label) for e in document.entities
            ]
        else:
            scores = logits.sigmoid() if task == "multilabel" else logits.softmax(-1)
            wanted = dict(zip(names.values(), scores.tolist(), strict=True))
            assert document.scores == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize("task", toy.TASKS)
def test_the_history_has_the_scores_and_neither_text_nor_path(learned, task):
    result = learned(task)
    step = toy.last_step(result.out)
    assert (step["command"], step["metrics"]) == ("finetune", result.metrics)
    assert (step["settings"]["task"], step["settings"]["scored_on"]) == (task, "test")
    assert [record["documents"] for record in step["data"]] == [256, 16, 24]
    assert sorted(step["metrics"]["per_label"]) == ["007", "NA", "null"]
    assert {"f1", "macro_f1", "accuracy"} <= step["metrics"]["intervals"].keys()
    for name in ("geistmed.json", "config.json", "README.md"):
        content = (result.out / name).read_text()
        assert "Lunge" not in content
        assert str(result.out.parent.parent) not in content


def test_thresholds_are_stored_and_used(learned, tmp_path):
    out = shutil.copytree(learned("multilabel").out, tmp_path / "model")
    config = json.loads((out / "config.json").read_text())
    assert config["label_thresholds"].keys() == {"007", "NA", "null"}
    config["label_thresholds"]["NA"] = 1e-9
    (out / "config.json").write_text(json.dumps(config))
    document = Predictor(out)("Die ist und gut")
    assert document.labels == ("NA",)
    assert max(document.scores.values()) < 0.5


def test_a_tagger_lists_its_transitions_and_nothing_else_as_its_state(start, tmp_path):
    source = shutil.copytree(start("bert"), tmp_path / "source")
    config = json.loads((source / "config.json").read_text())
    del config["dtype"]  # as in older checkpoints; loading the weights then sets it
    (source / "config.json").write_text(json.dumps(config))
    result = toy.train(source, "ner", tmp_path, epochs=1, **toy.data(tmp_path, "ner"))
    config = json.loads((result.out / "config.json").read_text())
    assert config["geistmed_task_state"]["settings"] == ["entity_transitions"]
    assert config["entity_transitions"]["space"]["outside"] > 0


@pytest.mark.parametrize("family", ["bert", "longformer"])
@pytest.mark.parametrize("task", ["ner", "classify", "multilabel"])
def test_accumulation_changes_no_gradient(start, tmp_path, monkeypatch, task, family):
    # Adam would hide a wrong scale, and so would clipping.
    monkeypatch.setattr(FinetuneJob, "optimizer", lambda _, m: torch.optim.SGD(m.parameters(), 1))
    loss = FinetuneJob.loss
    monkeypatch.setattr(FinetuneJob, "loss", lambda *arguments: loss(*arguments) / 100)
    # With so small a loss, every row would count as learned, and be kept only by chance.
    monkeypatch.setattr("geistmed.training.selective_backprop.ALWAYS_KEPT", 1e-6)
    rng = random.Random(0)
    train = tiny.write_jsonl(tmp_path / "t.jsonl", [toy.row(task, rng, n) for n in range(1, 9)])
    weights = []
    for rows in (8, 3):
        settings = FinetuneSettings(
            start(family), task, train, tmp_path, epochs=1, batch_size=8, micro_batch_size=rows
        )
        learner = Runner(settings, plugins.load("tasks", task)).learner
        model = learner.fit(Run(learner.hyperparameters, "f1", tmp_path)).network
        before = learner.start(0).state_dict()
        weights.append({name: w - before[name] for name, w in model.state_dict().items()})
    assert weights[0]["classifier.weight"].abs().max() > 1e-4
    torch.testing.assert_close(*weights, atol=2e-7, rtol=1e-3)


def test_the_best_epoch_is_kept_and_training_stops_early(start, tmp_path):
    files = toy.data(tmp_path, "classify")
    wrong = {"007": "NA", "NA": "null", "null": "007"}  # so that learning makes the score worse
    rows = [{"text": x.text, "label": wrong[x.label]} for x in read_documents(files["dev"])]
    tiny.write_jsonl(files["dev"], rows)
    result = toy.train(start(), "classify", tmp_path, **files, epochs=16)
    assert result.steps == 8 * 4
    assert result.settings["best_epoch"] < 6
    assert evaluate(EvaluateSettings(result.out, files["dev"])).metrics["macro_f1"] > 0


def test_the_validation_split_is_stratified_and_keeps_copies_together():
    labels = ["a"] * 70 + ["b"] * 29 + ["c"]
    documents = [Document("", f"text {n}", label=label) for n, label in enumerate(labels)] * 2
    for seed in range(5):
        kept, held = LabelledData("", documents).split(Splitter(documents, CLASSIFY, seed).tenth())
        assert Counter(document.label for document in held.documents) == {"a": 14, "b": 6}
        assert not {x.text for x in kept.documents} & {x.text for x in held.documents}


def test_rare_labels_are_counted_on_the_training_data_and_still_scored(start, tmp_path, caplog):
    files = toy.data(tmp_path, "classify")
    for name, count in (("train", 1), ("test", 5)):
        with files[name].open("a") as stream:
            stream.write('{"text": "Schulter", "label": "rare"}\n' * count)
    result = toy.train(start(), "classify", tmp_path, **files, min_label_count=2)
    assert "rare" not in transformers.AutoConfig.from_pretrained(result.out).label2id
    assert [result.metrics["per_label"]["rare"][x] for x in ("support", "recall")] == [5, 0]
    assert "1 label occurs fewer than 2 times" in caplog.text
    assert "of the test texts, which flatters" in caplog.text


def test_another_head_is_replaced_with_a_notice_and_the_same_is_kept(learned, tmp_path, caplog):
    trained = learned("classify").out
    same = toy.train(trained, "classify", tmp_path, "same", lr=1e-9)
    assert same.metrics["f1"] > 0.95
    assert "gets a new one" not in caplog.text
    other = toy.train(trained, "multilabel", tmp_path, "other", lr=1e-9)
    assert caplog.text.count("gets a new one") == 1
    heads = [toy.weights(folder)["classifier.weight"] for folder in (trained, other.out)]
    assert heads[0].shape == heads[1].shape
    assert not torch.allclose(*heads, atol=0.1)


@pytest.mark.parametrize(
    ("before", "task", "is_kept"),
    [
        ("classify", "multilabel", False),
        ("multilabel", "multilabel", True),
        ("nli", "classify", True),
    ],
)
def test_only_a_new_multilabel_head_gets_a_new_pooler(learned, tmp_path, before, task, is_kept):
    trained = learned(before).out
    result = toy.train(trained, task, tmp_path, lr=1e-9)
    old, new = (toy.weights(x)["bert.pooler.dense.weight"] for x in (trained, result.out))
    assert torch.allclose(old, new, atol=1e-5) == is_kept


def test_the_command_reports_what_truncation_cut(cli, start, tmp_path):
    train, test = (toy.write(tmp_path, "ner", name, 12, length=19) for name in ("train", "test"))
    options = ("--train", train, "--test", test, "--out", tmp_path / "out", "--epochs", 1)
    outcome = cli(
        "finetune",
        start("bert"),
        "--task",
        "ner",
        *options,
        "--max-length",
        12,
        "--truncate",
        "--json",
    )
    gold = [*read_documents(train), *read_documents(test)]
    assert outcome.json["cut_tokens"] == sum(len(x.text.split()) - 10 for x in gold)
    assert "from 12 of 12 test documents" in outcome.stderr
    supports = [own["support"] for own in outcome.json["metrics"]["per_label"].values()]
    assert sum(supports) == sum(len(document.entities) for document in gold[12:])

    again = cli("evaluate", tmp_path / "out", test, "--truncate", "--json")
    assert again.json["metrics"] == outcome.json["metrics"]  # so the length was remembered
    assert again.json["cut_tokens"] == sum(len(x.text.split()) - 10 for x in gold[12:])


@pytest.mark.parametrize(
    ("task", "rows", "options", "message"),
    [
        ("classify", [{"text": "a", "label": "x"}], (), "too few labels"),
        ("nli", [{"text": "a", "label": "x"}], (), "needs a second text"),
        (
            "ner",
            [{"text": "a", "text_pair": "b", "entities": []}],
            (),
            "line 1: the task ner reads",
        ),
        ("ner", [], (), "holds no documents"),
        ("tagging", [], (), "no task 'tagging'"),
        ("ner", [], ("--warmup", 100), "--warmup is a share"),
        ("ner", [], ("--seeds", 0), "--seeds must be above 0"),
    ],
)
def test_bad_input_is_refused_before_the_model_is_read(cli, tmp_path, task, rows, options, message):
    train, out = tiny.write_jsonl(tmp_path / "train.jsonl", rows), tmp_path / "out"
    outcome = cli("finetune", "/no/model", "--task", task, "--train", train, "--out", out, *options)
    assert outcome.code == 1
    assert message in outcome.stderr
    assert not out.exists()


def test_fsdp_is_refused(start, tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    with pytest.raises(GeistmedError, match="FSDP is for pretraining only"):
        toy.train(start(), "ner", tmp_path)


def test_other_columns_reach_no_model_folder(start, tmp_path):
    rows = [toy.row("classify", random.Random(n)) | {"Patient": "Tannhäuser"} for n in range(12)]
    train = tiny.write_jsonl(tmp_path / "train.jsonl", rows)
    out = toy.train(start(), "classify", tmp_path, train=train).out
    assert [file.name for file in out.iterdir() if b"Tannh" in file.read_bytes()] == []

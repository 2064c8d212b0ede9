"""What a card shows before anything is unfolded: the example, the figures and the notes."""

import re
from dataclasses import replace

from huggingface_hub import metadata_load

import geistmed
from geistmed.cards.card import write_card
from geistmed.cards.history import BenchmarkScore, Example, History
from geistmed.cards.usage import Usage
from geistmed.hub.replacing import record_benchmark
from geistmed.inference.card_example import add_example
from geistmed.tasks.ner import EntityTask
from tests.cards.test_card import AWKWARD, MARKDOWN, card_of, history, step
from tests.cards.test_snippet import converted, tagger


def unfolded(card):
    return re.sub("<details>.*?</details>", "", card, flags=re.DOTALL)


def code_and_output(folder):
    card = unfolded((folder / "README.md").read_text("utf-8"))
    code, output = re.findall(r"```(?:python|text)\n(.*?)```", card, re.DOTALL)
    return code.replace('"MODEL"', repr(str(folder))), output


def test_a_taggers_card_shows_what_its_code_prints(tmp_path, capsys):
    out = tagger(tmp_path, "wordpiece")
    add_example(out)
    code, output = code_and_output(out)
    capsys.readouterr()
    exec(code, {})
    assert output == capsys.readouterr().out
    assert "X Köln" in output
    assert "Its labels are X." in (out / "README.md").read_text("utf-8")
    assert History.inherit(out, None, None).example is None


def test_a_masked_model_is_asked_with_its_own_mask_and_without_its_folders_code(tmp_path, capsys):
    out = converted(tmp_path, "roberta", "AutoModelForMaskedLM")
    modules = {file: file.read_bytes() for file in out.glob("*.py")}
    for file in modules:
        file.write_text("raise SystemExit")
    geistmed.card(geistmed.CardSettings(out, language="de"))
    for file, content in modules.items():
        file.write_bytes(content)
    code, _ = code_and_output(out)
    capsys.readouterr()
    exec(code.replace(", trust_remote_code=True", ""), {})
    assert History.read(out).example.output.split() == capsys.readouterr().out.split()
    assert "<mask>" in metadata_load(out / "README.md")["widget"][0]["text"]


def test_a_failing_example_is_a_warning_and_shows_no_older_output(tmp_path, monkeypatch, caplog):
    out = tagger(tmp_path, "wordpiece")
    add_example(out)
    monkeypatch.setattr(EntityTask, "card", replace(EntityTask.card, printing_code="1 / 0"))
    add_example(out)
    assert "division by zero" in caplog.text
    assert "X Köln" not in (out / "README.md").read_text("utf-8")


def test_an_output_cannot_leave_its_block():
    record = history()
    record.example = Example(Usage.of(record).shown_code(), "", f"```\n{AWKWARD}")
    assert "<script>" not in MARKDOWN.render(card_of(record).text)


def test_a_students_figures_and_a_ready_models_note_are_not_folded():
    record = history()
    teacher = record.steps[-1]
    teacher.settings["ready_model"], teacher.notes = "deid", ["The letters are model-written."]
    record.steps[0].notes = ["An old remark."]
    metrics = {"f1": 0.7, "recall": 0.6, "agreement": 0.96, "speedup": 2.84}
    record.steps.append(step("distill", {"scored_on": "test"}, metrics, teacher.data))
    card = card_of(record).text
    assert "| F1 | agreement with its teacher | speed against its teacher |" in unfolded(card)
    assert "| 0.700 | 0.960 | 2.8 times |" in unfolded(card)
    assert "model-written" in unfolded(card)
    assert ("An old remark." in card, "An old remark." in unfolded(card)) == (True, False)


def test_benchmark_scores_replace_those_of_their_task(tmp_path):
    write_card(tmp_path, History(model_class="BertForMaskedLM"))
    first_model = "/srv/ward/gbert-base"
    with (tmp_path / "README.md").open("a") as card:
        card.write("\nMine.\n")
    grascco = BenchmarkScore("grascco", "f1", 0.5, 0.01, 3)
    record_benchmark(tmp_path, [grascco, BenchmarkScore("icd", "auroc", 0.7, None, 1)])
    comparison = {"compared_with": first_model, "difference": 0.02, "interval": [-0.01, 0.05]}
    record_benchmark(tmp_path, [replace(grascco, mean=0.9, warnings=["Seen."], **comparison)])
    card = unfolded((tmp_path / "README.md").read_text("utf-8"))
    assert re.findall(r"^\| (?:grascco|icd).*", card, re.MULTILINE) == [
        "| grascco | F1 | 0.900 ± 0.010 | 3 | +0.020 (-0.010 to +0.050) against gbert-base |",
        "| icd | AUROC | 0.700 | 1 |  |",
    ]
    assert "**Warning on grascco:** Seen." in card
    assert card.endswith("Mine.\n")
    assert History.inherit(tmp_path, None, None).benchmark == []

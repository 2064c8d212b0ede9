import json
import re

from geistmed.demo import run
from geistmed.demo.examples import read_letters


def test_the_letters_parse_and_the_unseen_one_is_new():
    train, dev, (unseen,) = map(read_letters, ("train", "dev", "unseen"))
    for letter in (*train, *dev, unseen):
        assert not re.search(r"\]\(|^---", letter.text, re.MULTILINE)
        assert {entity.label for entity in letter.entities} <= {"NAME", "DATE", "LOCATION", "DRUG"}
    mentions = {unseen.text[e.start : e.end] for e in unseen.entities if e.label == "NAME"}
    assert "Waltraud Eisenmann" in mentions
    assert not any(name in letter.text for name in mentions for letter in train)


def test_the_demo_runs_every_step(cli, bert, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "EPOCHS", 1)
    outcome = cli("demo", "--source", bert, "--out", tmp_path)
    assert outcome.code == 0, outcome.stderr
    assert "F1 against the letter's own labels" in outcome.stdout
    steps = json.loads((tmp_path / "ner" / "geistmed.json").read_text())["steps"]
    assert [step["command"] for step in steps] == ["convert", "pretrain", "finetune"]

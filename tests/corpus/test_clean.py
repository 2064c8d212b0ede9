import json
import unicodedata
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from geistmed.pretraining.corpus.clean import Cleaner, CleanSettings, clean
from tests import tiny

LONG = " ".join(tiny.SENTENCES)
RARE = ("--min-character-count", 3)


def run(folder, rows, **options):
    rows = [{"text": row} if isinstance(row, str) else row for row in rows]
    file = tiny.write_jsonl(folder / "in.jsonl", rows)
    result = clean(CleanSettings([file], folder / "out.jsonl", **options))
    with result.out.open(encoding="utf-8") as lines:
        return result, [json.loads(line) for line in lines]


@given(rare=st.text(st.characters(exclude_categories=["Cs"]), max_size=8))
def test_the_defaults_change_no_text(tmp_path_factory, rare):
    texts = [LONG, f"{LONG} ¼ Tablette ab ≥ 38,5 °C, 75 \uf06dg, 1\x962 mal {rare}."]
    result, rows = run(tmp_path_factory.mktemp("clean"), texts)
    assert [row["text"] for row in rows] == texts
    assert (result.rare_characters, result.removed_characters) == (0, "")


def test_the_papers_rules_and_their_report(tmp_path):
    texts = [LONG, f"{LONG}☃☃ ≥≥≥", LONG, "a" * 99, "a" * 100]
    result, rows = run(tmp_path, texts, min_character_count=3)
    assert [row["text"] for row in rows] == [LONG, f"{LONG} ≥≥≥", LONG, "a" * 100]
    assert (result.documents, result.kept, result.short_documents) == (5, 4, 1)
    assert (result.rare_characters, result.removed_characters) == (2, "☃")
    assert result.sentences_without_stop_word == 0


@given(texts=st.lists(st.text("abcß☃ \n", min_size=1, max_size=12), min_size=1, max_size=6))
def test_the_rules_equal_a_plain_count(tmp_path_factory, texts):
    seen = Counter("".join(texts))
    wanted = ["".join(c for c in text if seen[c] >= 3 or c in " \n") for text in texts]
    _, rows = run(tmp_path_factory.mktemp("clean"), texts, min_length=4, min_character_count=3)
    assert [row["text"] for row in rows] == [text for text in wanted if len(text.strip()) >= 4]


def test_every_rule_can_be_switched_off(tmp_path):
    rows = [{"id": "007", "text": "Z.n. Hüft-TEP links. ☃", "label": "null"}]
    assert run(tmp_path, rows, min_length=0, min_character_count=0)[1] == rows


def test_a_decomposed_umlaut_keeps_its_dots(tmp_path):
    texts = ["ü", "ü", unicodedata.normalize("NFD", "ü")]
    _, rows = run(tmp_path, texts, min_length=0, min_character_count=3)
    assert [row["text"] for row in rows] == texts


@pytest.mark.parametrize(
    ("text", "wanted", "dropped"),
    [
        ("Z.n. Hüft-TEP links. Die Wunde heilt.", "Die Wunde heilt.", 1),
        ("Dr. Berg kam am 3. Mai. ÜBER NACHT!", "Dr. Berg kam am 3. Mai. ÜBER NACHT!", 0),
        ("Es heilt. Hb normal.\n\nEr geht.", "Es heilt.\n\nEr geht.", 1),
        ("No fracture seen. Lungs clear.", "", 2),
    ],
)
def test_sentences_without_a_stop_word(text, wanted, dropped):
    cleaner = Cleaner(min_length=0, require_stop_word=True)
    assert (cleaner(text), cleaner.counts["sentences_without_stop_word"]) == (wanted, dropped)


def test_a_changed_text_carries_no_stale_offsets(tmp_path, caplog):
    entities = [{"start": 4, "end": 13, "label": "X"}]
    given = [{"text": text, "entities": entities} for text in (LONG, LONG, f"☃{LONG}")]
    entities = [span | {"text": "Patientin"} for span in entities]
    _, rows = run(tmp_path, given, min_character_count=3)
    assert [row.get("entities") for row in rows] == [entities, entities, None]
    assert "1 text changed" in caplog.text


def test_the_command_warns_when_a_small_corpus_loses_ordinary_characters(cli, tmp_path):
    file = tiny.write_jsonl(tmp_path / "in.jsonl", [{"text": "aaa 7 ¼ ≥ \x1b"}])
    outcome = cli("corpus", "clean", file, "--out", tmp_path / "out.jsonl", *RARE)
    assert "are removed: 7, ¼, ≥." in outcome.stderr
    assert "No document is left" in outcome.stderr
    assert "Wrote 0 of 1" in outcome.stdout
    assert "\\x1b 7" in outcome.stdout


def test_both_texts_of_a_pair_are_cleaned_and_counted(cli, tmp_path):
    rows = [{"text": "aaa", "text_pair": "bbb§ aaa"}, {"text": "a", "text_pair": "b"}]
    file, out = tiny.write_jsonl(tmp_path / "a.jsonl", rows), tmp_path / "out.jsonl"
    options = ("--out", out, "--min-length", 8, *RARE, "--json")
    assert cli("corpus", "clean", file, *options).json["kept"] == 1
    assert json.loads(out.read_text())["text_pair"] == "bbb aaa"

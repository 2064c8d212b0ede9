import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from geistmed.data.document import Document, Entity
from geistmed.errors import GeistmedError
from tests.data.samples import ENCODINGS, LINE_ENDS, ROWS, pairs, read, save, spans

names = st.sampled_from(["null", "007", "A, B", "Übel", "[x]"])
scores = st.floats(0, 1)


def lines(tmp_path, *records):
    return save(tmp_path / "a.jsonl", "".join(json.dumps(record) + "\n" for record in records))


@st.composite
def documents(draw):
    text = draw(st.text(min_size=1))
    starts = draw(st.lists(st.integers(0, len(text) - 1), max_size=3))
    entities = [Entity(at, len(text), draw(names), draw(st.none() | scores)) for at in starts]
    return Document(
        draw(names),
        text,
        draw(st.none() | st.text()),
        draw(st.sampled_from([None, tuple(entities)])),
        draw(st.none() | names),
        draw(st.none() | st.lists(names, unique=True).map(tuple)),
        draw(st.none() | st.dictionaries(names, scores)),
    )


@given(st.lists(documents(), max_size=4))
@example([Document("a", "x", labels=()), Document("b", "y", label="A, B")])
def test_what_we_write_reads_back_whole(tmp_path_factory, written):
    text = "".join(document.to_json() + "\n" for document in written)
    file = save(tmp_path_factory.getbasetemp() / "a.jsonl", text)
    for task in (None, "a-plugins-task"):
        assert [document.to_dict() for document in read(file, task)] == [
            document.to_dict() for document in written
        ]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("line_end", LINE_ENDS)
def test_encodings_line_ends_key_case_and_empty_lines(tmp_path, encoding, line_end):
    records = [{"Text": text, "LABEL": label} for text, label in ROWS]
    text = "\n \n".join(json.dumps(record, ensure_ascii=False) for record in records)
    assert pairs(save(tmp_path / "a.jsonl", text.replace("\n", line_end), encoding)) == ROWS
    text = json.dumps(records, ensure_ascii=False, indent=2)
    assert pairs(save(tmp_path / "a.json", text.replace("\n", line_end), encoding)) == ROWS


@pytest.mark.parametrize(
    "record",
    [
        {"text": "Mit Aspirin forte", "label": [[4, 17, "DRUG"]]},
        {
            "text": "Mit Aspirin forte",
            "entities": [{"start_offset": 4, "end_offset": 17, "label": "DRUG"}],
        },
        {"text": "Mit Aspirin forte", "spans": {"start": [4], "end": [17], "label": ["DRUG"]}},
        {"tokens": ["Mit", "Aspirin", "forte"], "ner_tags": ["O", "B-DRUG", "I-DRUG"]},
        {"words": ["Mit", "Aspirin", "forte"], "labels": ["O", "B-DRUG", "L-DRUG"]},
        {
            "text": "(Aspirin forte)",
            "tokens": ["(", "Aspirin", "forte", ")"],
            "tags": ["O", "I-DRUG", "I-DRUG", "O"],
        },
    ],
)
@pytest.mark.parametrize("task", ["ner", None])
def test_the_forms_of_entities(tmp_path, record, task):
    [document] = read(lines(tmp_path, record), task)
    assert spans(document) == [("Aspirin forte", "DRUG")]
    assert (document.label, document.labels) == (None, None)


def test_a_token_that_is_invisible_shifts_no_label(tmp_path):
    record = {"tokens": ["\u00ad", "\u200b", "Köln"], "tags": ["O", "O", "B-LOC"]}
    assert spans(read(lines(tmp_path, record), "ner")[0]) == [("Köln", "LOC")]


def test_numbers_and_lists_as_labels(tmp_path):
    file = lines(tmp_path, *({"text": "a", "label": x} for x in (0, 1.0, ["B"], "U\u0308")))
    assert [document.label for document in read(file, "classify")] == ["0", "1", "B", "Ü"]
    assert [document.labels for document in read(file, "multilabel")] == [
        ("0",),
        ("1",),
        ("B",),
        ("Ü",),
    ]


def test_half_a_character_is_replaced_and_offsets_hold(tmp_path, caplog):
    file = lines(tmp_path, {"text": "\ud83d 😀 \0 Köln", "entities": [[6, 10, "LOC"]]})
    [document] = read(file, "ner")
    assert (document.text, spans(document)) == ("\ufffd 😀 \0 Köln", [("Köln", "LOC")])
    assert "line 1: half a character" in caplog.text


def test_empty_texts_are_kept_and_counted(tmp_path, caplog):
    file = lines(tmp_path, {"text": "", "label": "A"}, {"text": None, "label": "B"})
    assert pairs(file) == [("", "A"), ("", "B")]
    assert "empty in 2 of the documents" in caplog.text


@pytest.mark.parametrize(
    ("record", "task", "message"),
    [
        ({"entities": [[0, 9, "X"]]}, "ner", "outside the text, which has 4 characters"),
        ({"entities": [[2, 2, "X"]]}, "ner", "is empty"),
        ({"entities": [[-1, 2, "X"]]}, "ner", "outside the text"),
        ({"entities": [{"start": 0, "end": 2}]}, "ner", "is no span"),
        ({"entities": [{"start": 0, "end": 2, "label": "X", "text": "öl"}]}, "ner", "should cover"),
        ({"label": "A"}, "ner", "`task` classify"),
        ({"tokens": ["Köln"], "tags": ["LOC"]}, "ner", "no known scheme"),
        ({"tokens": ["Köln"], "tags": [3]}, "ner", "no known scheme"),
        ({"tokens": ["Köln"], "tags": ["O", "O"]}, "ner", "1 token and 2 tags"),
        ({"label": ["A", "B"]}, "classify", "`task` multilabel"),
        ({"label": [[0, 2, "X"]]}, "classify", "`task` ner"),
        ({"label": None}, "classify", "has no label"),
        ({}, "multilabel", "needs a column 'labels'"),
        ({"label": "A"}, "nli", "second text"),
    ],
)
def test_faulty_labels_are_an_error_only_for_a_task(tmp_path, record, task, message):
    file = lines(tmp_path, {"text": "Köln", **record})
    with pytest.raises(GeistmedError, match=f"a.jsonl, line 1: .*{message}"):
        read(file, task)
    assert [document.text for document in read(file)] == ["Köln"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"text": "abgeschni', "not valid JSON"),
        ('{"body": "a"}', "no column 'text'. The columns are: body"),
        ('"a"', "is no object"),
        ('{"text": ["a"]}', "is no text"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_a_damaged_line_is_named(tmp_path, line, message):
    with pytest.raises(GeistmedError, match=f"line 3: .*{message}"):
        read(save(tmp_path / "a.jsonl", f'{{"text": "a"}}\n\n{line}\n'))


values = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | st.floats() | st.sampled_from(["", "O", "[1"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["start", "end", "label"]), inner)
    ),
    max_leaves=6,
)
keys = st.sampled_from(["id", "label", "labels", "entities", "tokens", "tags", "scores"])


@given(st.dictionaries(keys, values))
def test_no_labels_get_in_the_way_of_the_text(tmp_path_factory, record):
    file = lines(tmp_path_factory.getbasetemp(), {"text": "O O", **record})
    for task in (None, "ner", "classify", "multilabel"):
        try:
            texts = [document.text for document in read(file, task)]
        except GeistmedError:
            texts = None if task is None else ["O O"]
        assert texts == ["O O"]


@pytest.mark.parametrize("shift", [0, 2])
def test_offsets_may_count_characters_or_utf_16_units(tmp_path, shift):
    record = {"text": "😀😀 Herr Moos kam.", "label": [[8 + shift, 12 + shift, "NAME"]]}
    assert spans(read(lines(tmp_path, record), "ner")[0]) == [("Moos", "NAME")]


def test_offsets_that_fit_either_way_get_a_warning(tmp_path, caplog):
    read(lines(tmp_path, {"text": "😀😀 a b c", "label": [[5, 6, "X"]]}), "ner")
    assert "UTF-16" in caplog.text


@pytest.mark.parametrize("fragments", [[[0, 1], [2, 3]], [[0, 3], [2, 4]], [[0]], "x"])
def test_fragments_must_make_up_their_span(tmp_path, fragments):
    span = {"start": 0, "end": 4, "label": "X", "fragments": fragments}
    with pytest.raises(GeistmedError, match=r"fragments|is no span"):
        read(lines(tmp_path, {"text": "Köln", "entities": [span]}), "ner")

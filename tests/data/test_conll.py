import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from seqeval.metrics.sequence_labeling import get_entities

from geistmed.data.readers.conll import read_levels
from geistmed.data.spans import tagged_entities
from geistmed.errors import GeistmedError
from tests.data.samples import ENCODINGS, LINE_ENDS, read, save, spans, table

SENTENCES = [
    [("#", "O", "O"), ("Uni", "B-ORG", "O"), ("Köln", "I-ORG", "B-LOC"), (",", "O", "O")],
    [('"', "O", "O"), ("#Özil", "B-PER", "O"), (";", "O", "O"), ("null", "O", "O")],
]
TEXTS = ["# Uni Köln ,", '" #Özil ; null']


@settings(max_examples=200)
@given(
    st.sampled_from(" \t;,"),
    st.booleans(),
    st.booleans(),
    st.sampled_from([None, "token", "WORD"]),
    st.booleans(),
    st.integers(1, 3),
    st.sampled_from(ENCODINGS),
    st.sampled_from(LINE_ENDS),
    st.sampled_from([".txt", ".tsv", ".csv", ".conll", ".train"]),
)
def test_every_way_to_save_tagged_tokens_reads_the_same(
    tmp_path_factory, separator, quoted, levels, header, title, gap, encoding, end, suffix
):
    rows = [["Export"], []] if title else []
    if header:
        rows.append(["Nr", header, "Outer", "Inner"] if levels else [header, "Tag"])
    for sentence in SENTENCES:
        rows += [["#", "Quelle", "[2024]", ""]] * levels
        rows += [[str(n), *row] if levels else row[:2] for n, row in enumerate(sentence, 1)]
        rows += [[]] * gap
    if quoted and separator != " ":
        text = table(rows, separator, end)
    else:
        text = "".join(separator.join(row) + end for row in rows)
    file = save(tmp_path_factory.getbasetemp() / f"a{suffix}", text, encoding)
    found = read(file, "ner")
    assert (
        [document.text for document in found] == [document.text for document in read(file)] == TEXTS
    )
    assert spans(found[0]) == [("Uni Köln", "ORG")] + [("Köln", "LOC")] * levels
    assert spans(found[1]) == [("#Özil", "PER")]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(["O"] + [f"{p}-{x}" for p in "BIES" for x in ("A", "B-C")])))
def test_tags_give_seqevals_entities(tags):
    found = tagged_entities([(at, at + 1) for at in range(len(tags))], tags)
    assert [
        (document.label, document.start, document.end - 1) for document in found
    ] == get_entities(tags)


def test_conll_2003_has_its_entities_in_the_last_column(tmp_path):
    text = "-DOCSTART- -X- -X- O\n\n# id = 1\nIn APPR B-PC O\nKöln NE B-NC B-LOC\n. $. O O\n"
    file = save(tmp_path / "a.txt", text)
    assert list(map(spans, read(file, "ner"))) == [[("Köln", "LOC")]]
    assert spans(read(file, "ner", label_column="3")[0]) == [("In", "PC"), ("Köln", "NC")]


def test_numbers_decide_where_sentences_end(tmp_path):
    tokens = "1\tIn\tO\tO\n\n2\tKöln\tB-LOC\tO\n1\tJa\tO\tO\n"
    sentences = "7,In,O\n7,Köln,B-LOC\n7,.,O\n8,Ja,O\n8,!,O\n"
    assert [document.text for document in read(save(tmp_path / "a.tsv", tokens))] == [
        "In Köln",
        "Ja",
    ]
    assert [document.text for document in read(save(tmp_path / "a.csv", sentences))] == [
        "In Köln .",
        "Ja !",
    ]


def test_levels_keep_their_tags_as_written(tmp_path):
    file = save(tmp_path / "a.tsv", "#\tQuelle\n1\tUni\tI-ORG\tO\n2\tKöln\tI-LOC\tB-LOC\n")
    assert list(read_levels(file)) == [(["Uni", "Köln"], [["I-ORG", "I-LOC"], ["O", "B-LOC"]])]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Köln LOC\nist O\nschön O\n", 'line 1: the tag "LOC" is in no known scheme'),
        ("Köln\t1\nist\t0\n", 'line 1: the tag "1" is in no known scheme'),
        ("Köln B-LOC\nist O\nsehr\nschön O\n", "line 3: it has 1 column,"),
        ("#FORMAT=WebAnno TSV 3.3\n", "UIMA CAS JSON"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    with pytest.raises(GeistmedError, match=message):
        read(save(tmp_path / "a.txt", text), "ner")


def test_unknown_tags_do_not_matter_without_a_task(tmp_path):
    [document] = read(save(tmp_path / "a.txt", "Köln LOC\nist O\nschön O\n"))
    assert (document.text, document.entities) == ("Köln ist schön", None)


@pytest.mark.parametrize("header", ["", "TOKEN\tNE-COARSE\tNE-NESTED\tMISC\n"])
def test_a_column_of_nested_tags_adds_to_the_outer_one(tmp_path, header):
    text = "Uni\tB-org\tO\t_\nKöln\tI-org\tB-loc\t_\nund\tO\tO\t_\nÖz\tB-pers\tO\t_\n"
    [document] = read(save(tmp_path / "a.tsv", header + text), "ner")
    assert spans(document) == [("Uni Köln", "org"), ("Köln", "loc"), ("Öz", "pers")]


@pytest.mark.parametrize("name", ["a.conllu", "a.txt"])
@pytest.mark.parametrize("key", ["name", "NE"])
def test_conllu_gives_the_running_text(tmp_path, name, key):
    words = [("1-2", "Zum", "_"), ("1", "Zu", "_"), ("2", "dem", "_")]
    words += [("3", "Rhein", f"SpaceAfter=No|{key}=B-LOC"), ("3.1", "geht", "_"), ("4", "!", "_")]
    lines = ["\t".join([number, form, *"_______", misc]) for number, form, misc in words]
    file = save(tmp_path / name, "\n".join(["# sent_id = s1", *lines, "", lines[-1], ""]))
    for task in ("ner", None):
        first, second = read(file, task)
        assert (first.id, first.text, spans(first)) == ("s1", "Zum Rhein!", [("Rhein", "LOC")])
        assert second.entities == ()


def test_a_header_names_the_tokens_wherever_they_stand(tmp_path):
    file = save(tmp_path / "a.tsv", "Tag\tToken\nB-LOC\tKöln\nO\tist\nO\tschön\n")
    assert spans(read(file, "ner")[0]) == [("Köln", "LOC")]


def test_a_first_token_with_a_space_is_no_title(tmp_path):
    file = save(tmp_path / "a.tsv", "Bad Ems\tB-LOC\nist\tO\nschön\tO\n")
    assert spans(read(file, "ner")[0]) == [("Bad Ems", "LOC")]

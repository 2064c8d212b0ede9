import bz2
import gzip
import json
import lzma
import os
import socket
import subprocess
import sys
import tracemalloc

import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from geistmed import plugins
from geistmed.data import reading
from geistmed.data import streams as files
from geistmed.data.corpora import corpus_sources, read_all, read_texts
from geistmed.data.document import Document, Entity
from geistmed.data.formats import Format, ReadSettings
from geistmed.data.locations import source_files, source_name
from geistmed.data.readers import text
from geistmed.data.reading import read_corpus, read_documents
from geistmed.errors import GeistmedError
from tests.data.samples import ROWS, pairs, read, save, table

LETTER = "\ufeffSehr geehrte Frau Öz,\r\n\r\nalles gut.\r\nGruß\r\n"
LAB_ROWS = "".join(
    f"{analyte}\tmmol/l\tseit {days} Tagen im Normbereich\n"
    for days, analyte in enumerate(["Natrium", "Kalium", "Calcium", "Chlorid"], 2)
)
PACKERS = {
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": lambda data: pyarrow.compress(data, "zstd", asbytes=True),
}


def corpus(source, **settings):
    return [document.text for document in read_corpus(source, ReadSettings(**settings))]


def test_a_letter_is_one_document_exactly_as_saved(tmp_path):
    for name in ("b.txt", "2024/b.txt", "a.txt", "a.md", ".hidden.txt", "README.md"):
        save(tmp_path / name, LETTER)
    found = [(document.id, document.text) for document in read(tmp_path)]
    assert found == [(name, LETTER) for name in ("2024/b", "a.md", "a.txt", "b")]
    assert [document.id for document in read(tmp_path / "**" / "b.txt")] == ["2024/b", "b"]
    assert [document.text for document in read(tmp_path / "b.txt")] == [LETTER]
    assert corpus(tmp_path) == [LETTER] * 4


@pytest.mark.parametrize(
    "letter",
    [
        "Patient mit B-Zell-Lymphom",
        "Blutgruppe O\n",
        "Kein Fieber, kein Husten.\nKeine Übelkeit, kein Schwindel.\n",
        "Labor:\nHb\t12,1\tg/dl\nNa\t140\tmmol/l\nK\t4,1\tmmol/l\n",
        "Labor Herr Öz\nAnalyt\tWert\tUrteil\n" + LAB_ROWS,
        "Analyt\tWert\tUrteil\n" + LAB_ROWS,
        "Analyt\tWert\tText\n" + LAB_ROWS,
        "Herr Öz, geb. 1950\nText\tEinheit\tUrteil\n" + LAB_ROWS,
        LAB_ROWS,
        "Befund\nText, Bild\nDie Wunde heilt gut.\nKontrolle in vier Wochen.\n",
        "<5 mm, <Name> fehlt",
        "[1] Anamnese\n{leer}",
        "",
    ],
)
def test_a_letter_is_not_taken_for_another_format(tmp_path, letter):
    assert [document.text for document in read(save(tmp_path / "a.txt", letter))] == [letter]


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff"), min_size=1))
def test_any_unicode_text_comes_back(tmp_path_factory, letter):
    for encoding in ("utf-8", "utf-16"):
        file = save(tmp_path_factory.getbasetemp() / "a.txt", letter, encoding)
        assert read(file, format="text")[0].text == letter


def test_a_lone_corpus_file_is_split_unless_the_format_says_otherwise(tmp_path):
    file = save(tmp_path / "a.txt", LETTER)
    blocks = ["Sehr geehrte Frau Öz,", "alles gut.\nGruß"]
    assert corpus(file) == corpus(file, format="blocks") == blocks
    assert corpus(file, format="lines") == ["Sehr geehrte Frau Öz,", "alles gut.", "Gruß"]
    assert corpus(file, format="text") == [LETTER]
    assert corpus(save(tmp_path / "b.txt", "\nEins\r\nZwei\r\n\n")) == ["Eins", "Zwei"]


@pytest.mark.parametrize("join_letters", [True, False])
def test_letters_named_one_by_one_are_the_letters_of_their_folder(tmp_path, join_letters):
    letters = [save(tmp_path / f"{name}.txt", LETTER) for name in ("Moos", "Weil", "Öz")]
    assert list(read_all(letters, ReadSettings(), "Reading")) == read(tmp_path)
    sources = corpus_sources(letters, join_letters)
    assert [text for source in sources for text in read_texts(source, ReadSettings())] == [
        LETTER
    ] * 3
    names = ["3 files"] if join_letters else ["Moos.txt", "Weil.txt", "Öz.txt"]
    assert list(map(source_name, sources)) == names


@pytest.mark.parametrize("header", ["", "text\tlabel\n", "Export\n\ntext\tlabel\n"])
def test_a_text_file_of_nothing_but_labelled_rows_is_a_table(tmp_path, header):
    texts = [f"Der Befund Nummer {number} ist gut" for number in range(4)]
    file = save(tmp_path / "a.txt", header + "".join(f"{text}\tA\n" for text in texts))
    assert [document.text for document in read(file)] == texts


@given(st.text("ab \n", max_size=80))
def test_splitting_a_corpus_bounds_the_pieces_and_loses_no_word(tmp_path_factory, content):
    content = content.replace("aa", "a ").replace("b", "b ")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "MAX_PIECE", 8)
        pieces = corpus(save(tmp_path_factory.getbasetemp() / "a.txt", content))
    assert " ".join(pieces).split() == content.split()
    assert all(len(piece) <= 16 for piece in pieces)


def test_large_text_files_are_split_anywhere(tmp_path, monkeypatch, caplog):
    save(tmp_path / "a.txt", "Eins\nZwei\n")
    (tmp_path / "b.txt.gz").write_bytes(gzip.compress(b"Drei\n" * 100))
    monkeypatch.setattr(reading, "MAX_LETTER_BYTES", 100)
    assert corpus(tmp_path) == ["Eins\nZwei\n"] + ["Drei"] * 100
    assert len(read(tmp_path)) == 2
    monkeypatch.setattr(reading, "MAX_DOCUMENT_BYTES", 100)
    assert len(read(tmp_path)) == 101
    assert "too large for one document" in caplog.text


def test_missing_ids_are_unique_in_a_folder_and_other_files_are_named(tmp_path, caplog):
    for name in ("a.jsonl", "b/a.jsonl"):
        save(tmp_path / name, '{"text": "x"}\n\n{"text": "y", "id": 7}\n{"text": "z"}')
    save(tmp_path / "scan.tif", "II*")
    os.symlink(tmp_path, tmp_path / "b" / "circle")
    ids = [document.id for document in read(tmp_path)]
    assert ids == ["a.jsonl:1", "7", "a.jsonl:3", "b/a.jsonl:1", "7", "b/a.jsonl:3"]
    assert "1 of 3 files are not read" in caplog.text
    assert [document.id for document in read(tmp_path / "a.jsonl")] == ["1", "7", "3"]


@pytest.mark.parametrize("suffix", PACKERS)
def test_compressed_files_whole_and_cut_short(tmp_path, suffix):
    file = tmp_path / f"a.csv{suffix}"
    file.write_bytes(packed := PACKERS[suffix](table(ROWS).encode()))
    assert pairs(file) == ROWS
    file.write_bytes(packed[:-20])
    with pytest.raises(GeistmedError, match="is damaged"):
        read(file)


def test_datatroves_output(tmp_path):
    for rank in range(2):
        record = {"text": f"Text {rank}", "id": f"a/{rank}", "metadata": {"label": 1}}
        (tmp_path / f"0000{rank}.jsonl.gz").write_bytes(gzip.compress(json.dumps(record).encode()))
    assert list(read_corpus(tmp_path)) == [Document("a/0", "Text 0"), Document("a/1", "Text 1")]


@pytest.mark.parametrize("name", ["briefe/train", "train.jsonl", "briefe/*.txt", ""])
def test_a_mistyped_path_fails_at_once_and_stays_on_this_machine(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socket, "socket", None)
    for function in (source_files, read_documents, read_corpus):
        with pytest.raises(GeistmedError, match="no such file"):
            function(name)


def test_a_sources_name_holds_no_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert source_name(tmp_path / "geheim" / "*.txt") == "*.txt"
    assert source_name("geheim/briefe/") == "briefe"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"\x89PNG\0\0\0\0\x81", "this is no text.* Export"),
        ("IM0001", bytes(128) + b"DICM\x02\0\0\0UL\x04\0\x81", "is a DICOM file.* PACS"),
        ("1.2.276", b"II*\n".ljust(128, b"\x01") + b"DICM\x02\0\0\0UL", "is a DICOM file"),
        ("a.dcm", b"\x08\0\x05\0", "PACS"),
        ("a.txt", "für\n".encode() * 100 + "für".encode("cp1252"), "line 101: .*another encoding"),
        ("a.pdf", b"%PDF-1.4", "is damaged"),
        ("a.zip", b"PK", "Unpack"),
        ("a.rtf", b"{", "Save its text"),
        ("a.txt", b"{\\rtf1 Befund}", "is RTF"),
        ("a.xml", b"<?xml version='1.0'?><ClinicalDocument/>", "is XML or HTML"),
        ("a.txt", "<p>Frau Öz</p>".encode("utf-16"), "is XML or HTML"),
        ("a.dat", b"MSH|^~\\&|KIS", "is HL7"),
        ("a", b"%PDF-1.4", "is a PDF"),
        ("a.tsv", b" # webanno.custom.PHI | kind\n#id=1\n1-1\tJa\tO\n", "UIMA CAS JSON"),
        ("a.xlsx", b"PK", "no workbook"),
        ("a.parquet", b"PAR1", "is damaged"),
        ("a.xmi", b"<xmi", "no whole UIMA CAS"),
        ("a.ann", b"", "needs a.txt"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_read_is_named(tmp_path, monkeypatch, name, content, message):
    monkeypatch.setattr(files, "HEAD_BYTES", 64)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(GeistmedError, match=message):
        read(tmp_path / name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_a_first_umlaut_may_come_late(tmp_path, encoding, suffix):
    letter = "Kein Befund.\n" * 200_000 + "Grüße"
    pack = PACKERS.get(suffix, bytes)
    (file := tmp_path / f"a.txt{suffix}").write_bytes(pack(letter.encode(encoding)))
    assert read(file, format="text")[0].text == letter
    file.write_bytes(pack(letter.encode("cp1252")))  # which its first megabyte does not show
    with pytest.raises(GeistmedError, match=r"line 200001: .* in UTF-8"):
        read(file, format="text")


def test_mixed_encodings_are_named(tmp_path, caplog):
    (tmp_path / "a.txt").write_bytes("für\n".encode("cp1252") + "für\n".encode() * 2)
    assert len(read(tmp_path / "a.txt", format="lines")) == 3
    assert caplog.text.count("a.txt, line 2 has garbled umlauts") == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("size", range(60, 68, 2))
def test_a_character_at_the_edge_of_the_first_look(tmp_path, monkeypatch, encoding, size):
    monkeypatch.setattr(files, "HEAD_BYTES", size)
    assert read(save(tmp_path / "a.txt", "😀ü€ " * 30, encoding))[0].text == "😀ü€ " * 30


COUNT_OPENS = """
import collections, json, os, sys

sys.modules.update(dict.fromkeys(sys.argv[1].split()))  # as if these were not installed
opens = collections.Counter()
sys.addaudithook(lambda event, arguments: event == "open" and opens.update([str(arguments[0])]))

import geistmed

for file in sys.argv[2:]:
    try:
        result = [len(list(geistmed.read_documents(file))), opens[file]]
    except geistmed.GeistmedError as error:
        result = str(error)
    print(json.dumps(result))
"""


def read_in_a_new_process(files, without=""):
    """Return for each file its number of documents and of openings, or else its error."""
    command = [sys.executable, "-c", COUNT_OPENS, without, *map(str, files)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return [json.loads(line) for line in output.splitlines()]


def test_one_pass_opens_a_file_once(tmp_path):
    frame = pd.DataFrame(ROWS, columns=["text", "label"])
    for name in ("a.csv", "a.csv.gz", "a.csv.zip"):
        frame.to_csv(tmp_path / name, index=False)
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    frame.to_parquet(tmp_path / "a.parquet")
    save(tmp_path / "a.tsv", table(ROWS, "\t"), "utf-16")
    save(tmp_path / "a.conll", "In O\nKöln B-LOC\n\n" * len(ROWS))
    letters = [save(tmp_path / "a.txt", LETTER), save(tmp_path / "b.txt", "Gut.\n" * 500_000)]
    tables = sorted(set(tmp_path.iterdir()) - set(letters))
    assert read_in_a_new_process(letters + tables) == [[1, 1]] * 2 + [[len(ROWS), 1]] * 8


def test_plain_files_need_no_heavy_library_and_others_name_their_extra(tmp_path):
    without = """
        cassis conllu datasets docx faker huggingface_hub lxml numpy openpyxl pandas
        pyarrow pypdfium2 scipy torch
    """
    files = {
        "a.txt": LETTER + "Hb\t12,1\tg/dl",
        "b.txt": "Kein Fieber, kein Husten; 0,4 mg.",
        "a.jsonl": '{"text": "Gut"}',
        "a.csv": "text;label\nGut, sehr gut;A",
        "a.parquet": "PAR1",
        "a.conllu": "",
    }
    paths = [save(tmp_path / name, content) for name, content in files.items()]
    *plain, parquet, conllu, hub = read_in_a_new_process([*paths, "hf:klinik/briefe"], without)
    assert plain == [[1, 1]] * 4
    assert ".[datasets]" in parquet
    assert ".[annotation]" in conllu
    assert ".[datasets]" in hub


def test_two_passes_over_one_file_may_take_turns(tmp_path):
    texts = [f"Befund {number}" for number in range(30_000)]
    file = save(tmp_path / "a.txt", "\n".join(texts))
    passes = zip(read_corpus(file), read_corpus(file), strict=True)
    assert [(first.text, second.text) for first, second in passes] == [(x, x) for x in texts]


def write_corpus(file, count):
    texts = [f"{number} {os.urandom(1000).hex()} für dich" for number in range(count)]
    if file.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.table({"text": texts}), file)
    elif file.suffix == ".jsonl":
        save(file, "\n".join(json.dumps({"text": line}) for line in texts))
    else:
        save(
            file,
            "\n".join(texts) if file.suffix == ".txt" else table(zip(texts, texts, strict=True)),
        )
    return file


@pytest.mark.parametrize("suffix", [".jsonl", ".txt", ".csv", ".parquet"])
def test_memory_does_not_grow_with_the_file(tmp_path, suffix):
    peaks = []
    for count in (3000, 9000):  # both fill the readers' buffers
        file = write_corpus(tmp_path / f"{count}{suffix}", count)
        tracemalloc.start()
        held = [pyarrow.total_allocated_bytes() for _ in read_corpus(file)]
        peaks.append(tracemalloc.get_traced_memory()[1] + max(held))
        tracemalloc.stop()
        assert len(held) == count
    assert peaks[1] < 1.3 * peaks[0]


def test_a_plugins_format_comes_first_and_its_documents_are_checked(tmp_path, monkeypatch):
    def shouted(file, settings, task):
        yield Document("", file.read_text().upper(), entities=(Entity(0, 3, "X"),))

    plugin = Format(read=shouted, suffixes=(".txt",), recognises=lambda file, *_: "!" in file.name)
    installed = plugins.load_all("formats") | {"shouted": plugin}
    monkeypatch.setattr(plugins, "load_all", lambda group: installed)
    monkeypatch.setattr(reading, "_formats", reading._formats.__wrapped__)
    assert [(document.id, document.text) for document in read(save(tmp_path / "!.txt", "ja"))] == [
        ("1", "JA")
    ]
    assert read(save(tmp_path / "a.txt", "ja"))[0].text == "ja"
    with pytest.raises(GeistmedError, match=r"!\.txt: the span 0 to 3"):
        read(tmp_path / "!.txt", "ner")

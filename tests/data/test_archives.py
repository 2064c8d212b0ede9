"""Zips are read in place, and a format plugin still gets a path that it can open."""

import gzip
import io
import os
import shutil
import tempfile
import zipfile

import pandas as pd
import pytest

from geistmed import plugins
from geistmed.data import reading
from geistmed.data.document import Document
from geistmed.data.formats import Format
from geistmed.errors import GeistmedError
from tests.data.samples import ROWS, pairs, read, save, table


def zip_bytes(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def zip_file(file, members):
    file.write_bytes(zip_bytes(members))
    return file


def test_every_format_reads_from_a_zip_without_a_scratch_file(tmp_path, monkeypatch):
    folder, frame = tmp_path / "data", pd.DataFrame(ROWS, columns=["text", "label"])
    save(folder / "2024" / "Öz.txt", "Grüße aus Köln", "cp1252")
    save(folder / "2024" / "Öz.ann", "T1\tORT 10 14\tKöln\n")
    (folder / "a.csv.gz").write_bytes(gzip.compress(table(ROWS).encode()))
    frame.to_excel(folder / "b.xlsx", index=False)
    frame.to_parquet(folder / "c.parquet")
    expected, archive = read(folder), shutil.make_archive(folder, "zip", folder)
    monkeypatch.setattr(tempfile, "mkdtemp", None)
    monkeypatch.setattr(tempfile, "mkstemp", None)
    assert read(archive) == expected
    assert len(expected) == 1 + 3 * len(ROWS)
    assert expected[0].entities


def test_zips_in_zips_up_to_a_limit(tmp_path):
    content = zip_bytes({"briefe\\a.csv": table(ROWS), "__MACOSX/._a.csv": "\0"})
    file = zip_file(tmp_path / "all.zip", {"x.zip": zip_bytes({"y.zip": content})})
    assert pairs(file) == ROWS
    assert read(file)[0].origin == f"{file}/x.zip/y.zip/briefe/a.csv, line 1"
    with pytest.raises(GeistmedError, match="too many archives"):
        read(zip_file(tmp_path / "deeper.zip", {"all.zip": file.read_bytes()}))


def test_a_damaged_member_is_found_before_the_first_document(tmp_path):
    content = zip_bytes({"a.txt": "Alles gut.", "b.txt": "Kein Fieber."})
    (tmp_path / "a.zip").write_bytes(content.replace(b"Kein", b"Dein"))
    with pytest.raises(GeistmedError, match=r"is damaged.*b\.txt"):
        read(tmp_path / "a.zip")


def test_a_zip_reads_as_it_would_once_unpacked(tmp_path):
    names = ["a/b/c.txt", "./a/[d].txt", "//e.txt", "a/.f/g.txt", "a b/h.txt", "a.txt", "i/"]
    file = zip_file(tmp_path / "a.zip", {name: f"Brief {name}" for name in names})
    with zipfile.ZipFile(file) as archive:
        archive.extractall(tmp_path / "plain")
    assert read(file) == read(tmp_path / "plain")
    assert len(read(file)) == 5


def test_a_plugin_gets_a_real_path_with_its_siblings(tmp_path, monkeypatch):
    handed = []

    def read_note(file, settings, task):
        handed.append((file, os.path.realpath(file)))
        with open(str(file)) as text:
            label = file.with_suffix(".label").read_text() if task == "classify" else None
            yield Document("", text.read(), label=label, origin=f"{file}, line 1")

    plugin = Format(read=read_note, suffixes=(".note",), one_document=True)
    installed = plugins.load_all("formats") | {"note": plugin}
    monkeypatch.setattr(plugins, "load_all", lambda group: installed)
    monkeypatch.setattr(reading, "_formats", reading._formats.__wrapped__)
    file = zip_file(tmp_path / "a.zip", {"x/a.note": "Gut", "x/a.label": "A"})
    [document] = read(file, "classify")
    assert document == Document("a", "Gut", label="A")
    assert document.origin == f"{file}/x/a.note, line 1"
    [(path, target)] = handed
    assert not path.parent.exists()
    assert target.startswith("/memfd:") or not hasattr(os, "memfd_create")

"""A source's licence and notice files travel to every model that is made from it."""

import shutil
from fnmatch import fnmatchcase

import pytest

import geistmed
from geistmed.cards.legal import HUB_PATTERNS
from tests import tiny
from tests.finetuning import toy

TERMS = {"LICENSE": b"\xa9 Ada\r\n", "NOTICE.md": b"# Notice", "Licence-Apache-2.0.txt": b"Terms"}


@pytest.fixture
def source(bert, tmp_path):
    folder = shutil.copytree(bert, tmp_path / "source")
    for name, content in (TERMS | {"notices.csv": b"Frau Berg", "licensees": b"Ada"}).items():
        (folder / name).write_bytes(content)
    return folder


def convert(source, out, **more):
    return geistmed.convert(geistmed.ConvertSettings(source, out, "longformer", 64, **more)).out


def assert_terms(folder):
    assert {name: (folder / name).read_bytes() for name in TERMS} == TERMS
    assert not {"notices.csv", "licensees"} & {file.name for file in folder.iterdir()}


def test_they_reach_the_hub(source, tmp_path):
    model = convert(source, tmp_path / "long")
    assert_terms(model)
    pushed = geistmed.push(geistmed.PushSettings(model, "ada/model", dry_run=True))
    assert TERMS.keys() <= pushed.files.keys()
    assert "NOTICE.md" in pushed.card
    assert all(any(fnmatchcase(name, pattern) for pattern in HUB_PATTERNS) for name in TERMS)


@pytest.mark.slow
def test_they_pass_through_every_command(source, tmp_path):
    corpus = [f"{tiny.text(2, seed)} Metoprolol" for seed in range(30)]
    model = geistmed.extend_tokenizer(
        geistmed.ExtendTokenizerSettings(source, corpus, tmp_path / "extended", 2)
    ).out
    model = geistmed.pretrain(geistmed.PretrainSettings(model, corpus, tmp_path / "a", steps=1)).out
    model = toy.train(convert(model, tmp_path / "long"), "classify", tmp_path).out
    model = geistmed.distill(
        geistmed.DistillSettings(model, corpus, tmp_path / "student", layers=1, epochs=1)
    ).out
    model = geistmed.export(geistmed.ExportSettings(model, tmp_path / "stock")).out
    assert_terms(model)


@pytest.mark.slow
def test_they_reach_an_onnx_export(source, tmp_path):
    assert_terms(geistmed.export(geistmed.ExportSettings(source, tmp_path / "out", "onnx")).out)


def test_overwriting_drops_an_old_sources_terms_and_keeps_the_users(source, bert, tmp_path):
    out = convert(source, tmp_path / "out")
    (out / "LICENSE").write_text("Mine")
    convert(bert, out, overwrite=True)
    assert (out / "LICENSE").read_text() == "Mine"
    assert not (out / "NOTICE.md").exists()
    assert_terms(convert(source, out, overwrite=True))
    assert (out / "LICENSE.old").read_text() == "Mine"

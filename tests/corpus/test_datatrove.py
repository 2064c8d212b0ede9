import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from geistmed.data.reading import read_corpus
from geistmed.pretraining.pretrain import pretrain
from geistmed.pretraining.settings import PretrainSettings
from tests import tiny
from tests.clinical.deidentification.helpers import save_tagger

EXAMPLE = Path(__file__).parents[2] / "examples" / "datatrove_clean.py"


def test_the_example_cleans_as_the_command_does_and_pretrain_reads_it(cli, longformer, tmp_path):
    pytest.importorskip("datatrove")
    raw, out, by_command = tmp_path / "raw", tmp_path / "cleaned", tmp_path / "own.jsonl"
    raw.mkdir()
    for shard in range(2):
        texts = [tiny.text(1 + seed % 8, 100 * shard + seed) for seed in range(40)]
        tiny.write_jsonl(raw / f"{shard}.jsonl", [{"text": text} for text in texts])
    command = [sys.executable, EXAMPLE, raw, out, "--tasks", "2", "--require-stop-word"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert ended.returncode == 0, ended.stderr

    options = ("--require-stop-word", "--min-character-count", 0, "--json")
    report = cli("corpus", "clean", raw, "--out", by_command, *options).json
    assert [row.text for row in read_corpus(out)] == [row.text for row in read_corpus(by_command)]
    stats = json.loads((tmp_path / "cleaned-logs/stats.json").read_text())[1]["stats"]
    for rule in ("short_documents", "sentences_without_stop_word"):
        total = stats[rule]["total"] if isinstance(stats[rule], dict) else stats[rule]
        assert total == report[rule] > 0

    small = {"steps": 1, "batch_size": 2, "max_length": 64}
    model = pretrain(PretrainSettings(longformer, [out], tmp_path / "model", **small)).out
    step = json.loads((model / "geistmed.json").read_text())["steps"][-1]
    assert sum(record["documents"] for record in step["data"]) == report["kept"]


def test_the_example_de_identifies_and_drops_ids_and_metadata(tmp_path, monkeypatch):
    pytest.importorskip("datatrove")
    model = save_tagger(tmp_path / "model", {"Köln": ("LOCATION_CITY", 0.99)})
    text = f"{tiny.text(9, 0).replace('Köln', 'Kind')} Köln, den 3.4.2024"
    (tmp_path / "raw").mkdir()
    tiny.write_jsonl(tmp_path / "raw/0.jsonl", [{"id": "Moos", "text": text, "name": "Moos"}])
    arguments = (EXAMPLE, tmp_path / "raw", tmp_path / "out", "--anonymize", "--model", model)
    monkeypatch.setattr(sys, "argv", list(map(str, arguments)))
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    [document] = read_corpus(tmp_path / "out")
    assert document.text.endswith("[CITY], den [DATE]")
    assert "Moos" not in document.to_json()

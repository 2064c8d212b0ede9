import json
import subprocess
import sys
from pathlib import Path

import pytest

from geistmed.data.reading import read_corpus
from geistmed.pretraining.pretrain import PretrainSettings, pretrain
from tests import tiny

EXAMPLE = Path(__file__).parents[2] / "examples" / "datatrove_clean.py"


def test_the_example_cleans_as_the_command_does_and_pretrain_reads_it(cli, longformer, tmp_path):
    pytest.importorskip("datatrove")
    raw, out, own = tmp_path / "raw", tmp_path / "cleaned", tmp_path / "own.jsonl"
    raw.mkdir()
    for shard in range(2):
        texts = [tiny.text(1 + seed % 8, 100 * shard + seed) for seed in range(40)]
        tiny.write_jsonl(raw / f"{shard}.jsonl", [{"text": text} for text in texts])
    command = [sys.executable, EXAMPLE, raw, out, "--tasks", "2", "--require-stop-word"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert ended.returncode == 0, ended.stderr

    options = ("--require-stop-word", "--min-character-count", 0, "--json")
    report = cli("corpus", "clean", raw, "--out", own, *options).json
    assert [one.text for one in read_corpus(out)] == [one.text for one in read_corpus(own)]
    stats = json.loads((tmp_path / "cleaned-logs/stats.json").read_text())[1]["stats"]
    for rule in ("short_documents", "sentences_without_stop_word"):
        total = stats[rule]["total"] if isinstance(stats[rule], dict) else stats[rule]
        assert total == report[rule] > 0

    small = {"steps": 1, "batch_size": 2, "max_length": 64}
    model = pretrain(PretrainSettings(longformer, [out], tmp_path / "model", **small)).out
    step = json.loads((model / "geistmed.json").read_text())["steps"][-1]
    assert sum(record["documents"] for record in step["data"]) == report["kept"]

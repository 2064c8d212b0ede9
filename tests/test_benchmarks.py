import pytest

from benchmarks import codes, farsight, gpu, two_facts
from benchmarks.features import __main__ as features
from tests.modeling.models import config


@pytest.mark.slow
def test_the_gpu_command_runs_at_a_tiny_size(capsys, tmp_path):
    gpu.main(["--tiny", "--out", str(tmp_path / "figures.md")])
    printed = capsys.readouterr().out
    assert printed == (tmp_path / "figures.md").read_text("utf-8")
    assert printed.count("bf16 against fp32") == 3
    assert printed.count("LoRA True") == 3
    assert "| training step | stock Longformer |" in printed


def test_farsight_is_timed_against_the_windows(tmp_path, capsys):
    config("farsight").save_pretrained(tmp_path)
    farsight.main([str(tmp_path), "--rounds", "1"])
    printed = capsys.readouterr().out
    assert "200 tokens, 20 windows, 3 far heads" in printed
    assert "| training step |" in printed


@pytest.mark.slow
def test_only_far_heads_join_two_facts_from_different_windows():
    task = {"window": 16, "gap": 48, "steps": 300, "seed": 0}
    assert two_facts.accuracy(True, **task) > 0.9
    assert abs(two_facts.accuracy(False, **task) - 0.5) < 0.08


def test_the_memory_of_codes_is_measured(capsys):
    codes.main(["--codes", "12", "--tokens", "300", "--documents", "9"])
    assert "| scoring 9 documents |" in capsys.readouterr().out


def test_a_feature_is_timed_at_two_sizes_beside_its_peer(shared_data, capsys, monkeypatch):
    monkeypatch.setattr(features, "REPEAT_FOR", 0.01)
    features.main([str(shared_data), "read CAS"])
    row = capsys.readouterr().out.splitlines()[-1].strip("| ").split(" | ")
    cells = dict(zip(features.HEADER, row, strict=True))
    assert (cells["small input"], cells["peer"]) == ("15 letters", "dkpro-cassis")
    assert all(float(megabytes) > 10 for megabytes in cells["its peak, MB"].split(" / "))

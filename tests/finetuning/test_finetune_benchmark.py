"""The benchmark that sets `finetune` beside the plain transformers recipe."""

import time

import pytest

from benchmarks import finetune
from tests.finetuning import toy


@pytest.mark.slow
def test_both_recipes_learn_a_toy_problem_and_are_timed(start, tmp_path, capsys):
    files = toy.data(tmp_path, "ner", 128)
    rates = ["--plain-lr", "5e-3", "--plain-batch-size", "8", "--epochs", "9", "--lr", "5e-3"]
    finetune.main([str(start("bert")), str(files["train"]), str(files["test"]), *rates])
    table = capsys.readouterr().out.split("|---|\n")[1]
    goal, *earlier, last = (float(line.split(" | ")[2]) for line in table.splitlines())
    assert max(earlier, default=0) <= goal <= last
    assert goal > 0.8


def test_the_report_gives_each_time_as_a_share_of_the_plain_recipes():
    plain, ours = (finetune.Curve([], None, time.perf_counter) for _ in range(2))
    plain.points, ours.points = [(40, 0.8)], [(4, 0.7), (10, 0.8)]
    assert finetune.report(plain, ours).splitlines()[2:] == [
        "| plain | 40.0 | 0.800 | 1.00 |",
        "| finetune, epoch 1 | 4.0 | 0.700 | 0.10 |",
        "| finetune, epoch 2 | 10.0 | 0.800 | 0.25 |",
    ]
    ours.points = ours.points[:1]
    assert "did not reach" in finetune.report(plain, ours)

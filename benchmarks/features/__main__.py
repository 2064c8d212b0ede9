"""Time every feature from a terminal and from Python, at two sizes, and beside a peer."""

import argparse
import logging
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import psutil
import transformers

from benchmarks.features.catalogue import FEATURES, Call, Feature
from benchmarks.features.inputs import Inputs
from benchmarks.measure import describe_machine

HEADER = (
    "feature",
    "small input",
    "command, s",
    "its peak, MB",
    "Python, s",
    "growth",
    "peer",
    "times as fast",
)
REPEAT_FOR = 2.0  # seconds, so that a short run counts with the best of several times
SAMPLE_EVERY = 0.05  # seconds between two looks at a command's memory


def _empty(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()


def time_command(call: Call, out: Path) -> tuple[float, float]:
    """Return the seconds of a new process, and the most megabytes that it and its workers held."""
    _empty(out)
    with tempfile.TemporaryFile("w+", encoding="utf-8") as printed:
        started, peak = time.perf_counter(), 0
        words = [sys.executable, "-m", "geistmed", *call.words()]
        process = psutil.Popen(words, stdout=subprocess.DEVNULL, stderr=printed)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
                process.wait(SAMPLE_EVERY)
        if process.returncode:
            printed.seek(0)
            raise SystemExit(f"`geistmed {call.command}` failed:\n{printed.read()}")
        return time.perf_counter() - started, peak / 1e6


def time_function(work: Callable[[], object], out: Path) -> float:
    times: list[float] = []
    while sum(times) < REPEAT_FOR and len(times) < 5:
        _empty(out)
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def measure(feature: Feature, small: Inputs, large: Inputs) -> list[str]:
    """Return a feature's row. Where a cell has two numbers, they are for the two sizes."""
    calls, out = [feature.call(small), feature.call(large)], small.out
    for warm_up in (calls[0].run, partial(feature.peer, small)):  # imports, and fills the caches
        _empty(out)
        warm_up()
    commands = [time_command(call, out) for call in calls]
    ours = [time_function(call.run, out) for call in calls]
    theirs = [time_function(partial(feature.peer, inputs), out) for inputs in (small, large)]
    return [
        feature.name,
        f"{feature.size:,} {feature.unit}",
        " / ".join(f"{seconds:.1f}" for seconds, _ in commands),
        " / ".join(f"{megabytes:,.0f}" for _, megabytes in commands),
        " / ".join(f"{seconds:.2f}" for seconds in ours),
        f"{ours[1] / ours[0]:.1f}",
        feature.peer_name,
        " / ".join(f"{peer / own:.2f}" for peer, own in zip(theirs, ours, strict=True)),
    ]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with gptnermed/ and terminologies/")
    parser.add_argument("only", nargs="*", help="the features to time; by default all")
    parser.add_argument("--tokenizer", default="deepset/gbert-base", help="for the tiny models")
    options = parser.parse_args(arguments)
    by_name = {feature.name: feature for feature in FEATURES}
    if unknown := set(options.only) - by_name.keys():
        parser.error(f"There is no feature '{min(unknown)}'. Choose from: {'; '.join(by_name)}.")

    print(f"{describe_machine()}\n\n| {' | '.join(HEADER)} |\n{'|---' * len(HEADER)}|")
    with tempfile.TemporaryDirectory() as work:
        inputs = cache(partial(Inputs, Path(work), options.data, options.tokenizer))
        for feature in map(by_name.__getitem__, options.only or by_name):
            row = measure(feature, inputs(feature.size), inputs(10 * feature.size))
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    transformers.logging.disable_progress_bar()
    main()

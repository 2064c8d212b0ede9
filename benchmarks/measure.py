"""Time and memory, measured the same way in every benchmark."""

import os
import platform
import time
from collections.abc import Callable, Mapping
from itertools import accumulate

import torch
import transformers


def describe_machine() -> str:
    return (
        f"{platform.machine()} ({torch.backends.cpu.get_cpu_capability()}), "
        f"{torch.get_num_threads()} of {os.cpu_count()} cores, torch {torch.__version__}, "
        f"transformers {transformers.__version__}"
    )


def best_times(work: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The least seconds for each piece of work. They take turns, so that noise hits all alike."""
    best = dict.fromkeys(work, float("inf"))
    for _ in range(rounds):
        for name, run in work.items():
            start = time.perf_counter()
            run()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def working_memory(run: Callable[[], object]) -> float:
    """The peak, in MB, of the tensors that `run` allocates. Existing weights do not count."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        run()
    assert profile.kineto_results is not None
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events)) / 1e6

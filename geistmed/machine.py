"""What this machine offers. On Linux, asking imports no torch.

Counting cores needs only the standard library, since a server for an ONNX export has little else.
"""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# In a narrower model, the casts to bf16 cost about what its matrix products save.
MIN_BF16_WIDTH = 256
ROOT = Path("/")
GPU_DRIVERS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # NVIDIA's, AMD's, and that of WSL


def usable_cores() -> int:
    """Count the cores that the CPU affinity, a container's quota and OMP_NUM_THREADS allow."""
    limits = [len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1]
    for quota, period in _cgroup_numbers("cpu.max", "cpu.cfs_quota_us cpu.cfs_period_us"):
        limits.append(math.ceil(quota / period))
    threads = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    limits.append(int(threads) if threads.isdecimal() else 0)
    return min(limit for limit in limits if limit > 0)


def fastest_device() -> str:
    """Return the device that torch would take. Linux can rule out a GPU without that import."""
    if sys.platform == "linux" and not any(Path(driver).exists() for driver in GPU_DRIVERS):
        return "cpu"
    import torch

    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def cpu_has_bf16() -> bool:
    """Say whether the processor has bf16. Others emulate it, several times slower than fp32."""
    if sys.platform == "linux":
        return "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    import torch

    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def free_memory() -> int:
    """Return the bytes that new processes can take, also within a container or a Slurm job."""
    import psutil

    limits = _cgroup_numbers("memory.max", "memory.limit_in_bytes")
    used = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(limit - used for [limit] in limits)])


def _cgroup_numbers(in_version_2: str, in_version_1: str) -> Iterator[list[int]]:
    """Yield the numbers in the named files, for this process's control groups and those above."""
    groups = ROOT / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controller, name = line.split(":", 2)  # Version 2 names no controller.
        group = Path(name.lstrip("/"))
        files = (in_version_1 if controller else in_version_2).split()
        for part in (group, *group.parents):
            folder = ROOT / "sys/fs/cgroup" / controller / part
            with suppress(OSError, ValueError):  # There is no such file, or it says "max".
                yield [int(word) for file in files for word in (folder / file).read_text().split()]

"""What this machine offers. On Linux, asking imports no torch."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

# In a narrower model, the casts to bf16 cost about what its matrix products save.
MIN_BF16_WIDTH = 256
GPU_DRIVERS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # NVIDIA's, AMD's, and that of WSL


def usable_cores() -> int:
    """Count the cores that the CPU affinity, a container's quota and OMP_NUM_THREADS allow."""
    from joblib import cpu_count

    threads = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cpu_count(), int(threads) or sys.maxsize) if threads.isdecimal() else cpu_count()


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
    limits = [limit - psutil.Process().memory_info().rss for limit in _cgroup_limits()]
    return min([psutil.virtual_memory().available, *limits])


def _cgroup_limits(root: Path = Path("/")) -> Iterator[int]:
    """Yield the memory limits of this process's control groups, and of those above them."""
    groups = root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controller, name = line.split(":", 2)  # Version 2 names no controller.
        group = Path(name.lstrip("/"))
        file = "memory.limit_in_bytes" if controller else "memory.max"
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # There is no such file, or it says "max".
                yield int((root / "sys/fs/cgroup" / controller / folder / file).read_text())

"""This process's place among those that `torchrun` started. It imports no torch."""

import os


def process_rank() -> int:
    return int(os.environ.get("RANK", 0))


def process_count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))

"""The settings of `benchmark`."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from geistmed.outputs import PathLike


@dataclass(frozen=True)
class BenchmarkSettings:
    """The arguments of `benchmark`.

    In Python, `suite` may also be a dict of the same form as the file, whose data may be in memory.

    Example:
        >>> BenchmarkSettings("suite.toml", ["deepset/gbert-base", "adapted"], "results", seeds=5)

    Attributes:
        suite: A TOML file of tasks, or a shipped suite: medbert or geistbert.
        models: The folders or Hub ids of the models. The others are compared with the first.
        out: The folder for the tables and the finished runs' scores.
        seeds: The number of runs for each model and task. By default the suite's, or else 3.
        only: Run only the tasks of these names. By default all.
        data: The folder at which the suite's paths start. By default that of the suite's file, or
            the working folder for a shipped suite.
        device: cpu, cuda or mps, in place of the suite's choice.
        precision: fp32 or bf16, in place of the suite's choice.
        dry_run: Only check the data and the models, and estimate the time.
        cards: Add the results to the cards of the models in folders that geistmed wrote.
        resume: Keep the runs in --out, and do only those that are missing.
        overwrite: Drop the runs in --out.
    """

    suite: PathLike | Mapping[str, Any]
    models: PathLike | Sequence[PathLike]
    out: PathLike
    _: KW_ONLY
    seeds: int | None = None
    only: str | Sequence[str] | None = None
    data: PathLike | None = None
    device: str = "auto"
    precision: str = "auto"
    dry_run: bool = False
    cards: bool = True
    resume: bool = False
    overwrite: bool = False

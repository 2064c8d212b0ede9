"""Values as Markdown that renders as just their text, in a table too."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

METRIC_NAMES = {"f1": "F1", "auroc": "AUROC"}


def plain(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    if isinstance(value, list):
        return ", ".join(map(plain, value))
    if isinstance(value, dict):
        return ", ".join(f"{plain(key)} {plain(inner)}" for key, inner in value.items())
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(str(value).split()))
    return re.sub(r"[&<>|\\`*\[\]{}~$#]|\b_|_\b", lambda match: f"&#{ord(match[0])};", text)


def metric_name(key: str) -> str:
    return plain(" ".join(METRIC_NAMES.get(word, word) for word in key.split("_")))


def duration(seconds: float) -> str:
    for unit, size in (("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.1f} s"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are Markdown already."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)

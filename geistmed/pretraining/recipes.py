"""Recipes: how to pretrain, as plain data."""

import json
import math
import tomllib
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from geistmed.errors import GeistmedError, check_format_version
from geistmed.outputs import PathLike

FORMAT_VERSION = 1
STEP_TOKENS, PASSES, MAX_STEPS, WARMUP_SHARE = 8192, 3, 10_000, 0.06
MIN_STEPS = 16  # a corpus that is too small for these gets smaller batches
LENGTHS = {"sentences": 512, "documents": 8192}

# What a value must be: in words, and as a check.
Rule = tuple[str, Any]
NUMBER = (int, float)  # compared by `type`, since a bool is an int too
COUNT: Rule = "a whole number above 0", lambda value: type(value) is int and value > 0
WHOLE: Rule = "a whole number", lambda value: type(value) is int and value >= 0
POSITIVE: Rule = "a number above 0", lambda value: type(value) in NUMBER and 0 < value < math.inf
SHARE: Rule = "a number from 0 to below 1", lambda value: type(value) in NUMBER and 0 <= value < 1
RATE: Rule = "a number above 0, up to 1", lambda value: type(value) in NUMBER and 0 < value <= 1


def _one_of(*names: str) -> Rule:
    return " or ".join(f'"{name}"' for name in names), lambda value: value in names


def _key(default: Any, rule: Rule, note: str) -> Any:
    return field(default=default, metadata={"rule": rule, "note": note})


@dataclass(frozen=True)
class Recipe:
    """The optimizer, schedule, packing and masking. The defaults adapt a model to a domain."""

    optimizer: str = _key("adamw", _one_of("adamw", "lamb"), "adamw or lamb")
    lr: float = _key(5e-5, POSITIVE, "the peak rate")
    lora_lr: float = _key(5e-4, POSITIVE, "the peak rate with --lora")
    beta1: float = _key(0.9, SHARE, "")
    beta2: float = _key(0.98, SHARE, "")
    epsilon: float = _key(1e-6, POSITIVE, "")
    weight_decay: float = _key(0.01, SHARE, "")
    decay_power: float = _key(1.0, POSITIVE, "of the rate's polynomial decay to zero")
    steps: int | None = _key(None, COUNT, "unset: three passes over the corpus, up to 10,000")
    warmup_steps: int | None = _key(None, WHOLE, "scales with --steps; unset: 6% of the steps")
    batch_size: int | None = _key(None, COUNT, "rows over all devices; unset: up to 8,192 tokens")
    max_length: int | None = _key(None, COUNT, "unset: up to 512, or 8,192 for documents")
    packing: str = _key("sentences", _one_of(*LENGTHS), "sentences, or documents: one to a row")
    masking: str = _key("words", _one_of("words", "spaces", "tokens"), "words, spaces or tokens")
    mask_probability: float = _key(0.15, RATE, "")
    dropout: float | None = _key(None, SHARE, "unset: the model's own")

    def __post_init__(self) -> None:
        for key in fields(self):
            value, (wanted, holds) = getattr(self, key.name), key.metadata["rule"]
            if not (holds(value) or (value is None and key.default is None)):
                raise GeistmedError(f"{key.name} must be {wanted}, and not {value!r}.")

    def to_toml(self) -> str:
        lines = [f"format_version = {FORMAT_VERSION}"]
        for key in fields(self):
            value, note = getattr(self, key.name), key.metadata["note"]
            line = f"# {key.name} =" if value is None else f"{key.name} = {json.dumps(value)}"
            lines.append(f"{line:<26}# {note}" if note else line)
        return "\n".join(lines)

    def with_steps(self, steps: int) -> "Recipe":
        """Return the recipe for this many steps, with its warm-up scaled along."""
        warmup = self.warmup_steps
        if warmup is None:
            warmup = max(round(WARMUP_SHARE * steps), 1)
        elif self.steps:
            warmup = -(-warmup * steps // self.steps)
        return replace(self, steps=steps, warmup_steps=min(warmup, steps))


def default_batch_size(length: int, corpus_rows: int, steps: int | None) -> int:
    """Return the rows in one step. `steps` are those asked for, and a stream has 0 rows."""
    rows = STEP_TOKENS // length
    if corpus_rows and steps is None:
        rows = min(rows, PASSES * corpus_rows // MIN_STEPS)
    return max(rows, 1)


_MEDBERT = Recipe(optimizer="lamb", beta2=0.999, decay_power=0.5, masking="tokens")
RECIPES = {
    "default": Recipe(),
    "long-documents": Recipe(packing="documents", lr=3e-5),
    "geistbert": Recipe(
        lr=7e-4, steps=100_000, warmup_steps=10_000, batch_size=8_000, max_length=512
    ),
    "medbert-phase1": replace(
        _MEDBERT, lr=6e-3, steps=7_038, warmup_steps=2_000, batch_size=65_536, max_length=128
    ),
    "medbert-phase2": replace(
        _MEDBERT, lr=4e-3, steps=1_563, warmup_steps=200, batch_size=32_768, max_length=512
    ),
}


def _as_meant(value: Any) -> Any:
    """Read a value as meant: `1e5` is a whole number, `"1e-4"` a number, and `"LAMB"` is lamb."""
    if isinstance(value, str):
        try:
            value = float(value)
        except ValueError:
            return value.strip().lower()
    return int(value) if isinstance(value, float) and value.is_integer() else value


def load_recipe(name: PathLike) -> Recipe:
    """Load a built-in recipe, or a TOML or JSON file whose missing keys keep their defaults."""
    if isinstance(name, str) and name.lower() in RECIPES:
        return RECIPES[name.lower()]
    file = Path(name)
    if not file.is_file():
        raise GeistmedError(f"{name} is neither a file nor a recipe: {', '.join(RECIPES)}.")
    try:
        parse = json.loads if file.suffix.lower() == ".json" else tomllib.loads
        given = dict(parse(file.read_text(encoding="utf-8-sig")))
    except (ValueError, TypeError) as error:
        raise GeistmedError(
            f"{file} is no recipe in UTF-8 TOML or JSON: {error}. `geistmed recipe` prints one."
        ) from error
    given = {
        key.strip().lower().replace("-", "_"): _as_meant(value) for key, value in given.items()
    }
    if not given:
        raise GeistmedError(f"{file} is empty. `geistmed recipe` prints a recipe to start from.")
    check_format_version(given.pop("format_version", FORMAT_VERSION), FORMAT_VERSION, file)
    known = [key.name for key in fields(Recipe)]
    if unknown := given.keys() - known:
        raise GeistmedError(
            f"{file} has the unknown key '{min(unknown)}'. Use: {', '.join(known)}."
        )
    try:
        return Recipe(**given)
    except GeistmedError as error:
        raise GeistmedError(f"{file}: {error}") from error

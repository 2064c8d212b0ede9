"""Values as programs write them into one cell of a table."""

import ast
import csv
import json
import re
from contextlib import suppress
from typing import Any

_PARSE_ERRORS = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
_QUOTED = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")
_NUMBER = re.compile(r"(?:0|[1-9]\d*)(?:\.\d*)?|True|False")
_NUMPY_SCALAR = re.compile(rf"np\.\w+\(({_QUOTED.pattern}|[\w.]+)\)")  # as in `np.int64(1)`
_CONSTRUCTOR = re.compile(
    r"(?:array|tensor)\(\[(?P<array>.*)\](?:,\s*dtype=.*)?\)|c\((?P<vector>.*,.*)\)", re.DOTALL
)

# Where a spreadsheet would begin a formula. Set to German, it starts a new cell at a semicolon or
# a line break in spite of the quotes. There, a dash that only begins a list is left alone.
_FORMULA = r"""(?='*[\s"]*(?:[=@]|[+-](?![\d.,]*\Z)))"""
_LATER_FORMULA = r"""(?='*[ "]*(?:[=@]|[+-](?:'*[^\s']){0,99}'*[(|]))"""
_AFTER_BREAK = r"(?<=[;\t\r\n])"


def escape_formulas(cell: str) -> str:
    """Put an apostrophe wherever a spreadsheet would begin a formula in the cell."""
    cell = re.sub(rf"\A{_FORMULA}", "'", cell)
    return re.sub(_AFTER_BREAK + _LATER_FORMULA, "'", cell)


def unescape_formulas(cell: str) -> str:
    """Undo the two steps of `escape_formulas`, the last first, since one hides the other."""
    if "'" not in cell:
        return cell
    cell = re.sub(f"{_AFTER_BREAK}'{_LATER_FORMULA}", "", cell)
    return re.sub(rf"\A'{_FORMULA}", "", cell)


def as_string(value: Any) -> str:
    """Return a cell as it was typed: 3 is "3", also where it was stored as 3.0."""
    if value is None or value != value:  # NaN is how pandas writes an empty cell
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def as_structure(value: Any) -> Any:
    """Parse a list or an object that was written as JSON or by Python. Anything else stays."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(*_PARSE_ERRORS):
            return json.loads(value)
        with suppress(*_PARSE_ERRORS):
            return json.loads(json.dumps(ast.literal_eval(value.strip())))
    return value


def as_items(value: Any, bare: bool) -> Any:
    """Parse a flat list as JSON, Python, NumPy, R or PostgreSQL writes it, or an object.

    Any other value is returned as it is. `bare` also takes `[a, b]` and `(a, b)`, which could as
    well be one name.
    """
    cell = value.strip() if isinstance(value, str) else ""
    if wrapped := _CONSTRUCTOR.fullmatch(cell):
        cell = f"[{wrapped['array'] or wrapped['vector'] or ''}]"
    brackets, inner = cell[:1] + cell[-1:], cell[1:-1].strip()
    if brackets not in ("[]", "{}", "()"):
        return value
    inner = _NUMPY_SCALAR.sub(r"\1", inner)
    # Not Python's own parser, which joins NumPy's `['a' 'b']` into one string.
    if re.fullmatch(r"(?:Q[\s,]*)+", _QUOTED.sub("Q", inner)) and inner != "Q":
        with suppress(*_PARSE_ERRORS):
            return [as_structure(f"[{item}]")[0] for item in _QUOTED.findall(inner)]
    if (parsed := as_structure(cell)) is not cell:
        return parsed
    numbers = inner.replace(",", " ").split()
    # Where one label is expected, `(1)` and `(1,5)` are names.
    is_tuple = brackets == "()" and numbers != [inner] and (bare or ", " in inner)
    is_sequence = brackets == "[]" or is_tuple
    if is_sequence and numbers and all(map(_NUMBER.fullmatch, numbers)):
        return as_structure(f"[{','.join(numbers)}]")
    is_bare_tuple = not inner or ("," in inner and not re.search("[()]", inner))
    if brackets == "{}" or (bare and (brackets == "[]" or is_bare_tuple)):
        lines = [" ".join(inner.splitlines())]
        return next(csv.reader(lines, escapechar="\\", skipinitialspace=True))
    return value

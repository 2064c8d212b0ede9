"""The number and the unit in a measurement's value."""

import re

NUMBER = r"\d+(?:[.,']\d+)*"
_VALUE = re.compile(
    rf"(?:[<>=≤≥~]|ca\.|\s)*(?P<number>[-+]? ?{NUMBER})(?:\s*/\s*\d+)?(?P<unit>.*)", re.DOTALL
)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+")
_DECIMAL_COMMA = re.compile(r"\d,\d")


def number_and_unit(value: str, letter: str) -> tuple[int | float | None, str]:
    """Reads a value. Of `120/80` it takes the first number, and of a range or titre none.

    A dot before three digits groups thousands if the rest of the letter or the zeros show that.
    """
    if not (match := _VALUE.fullmatch(value)):
        return None, ""
    digits, unit = re.sub("[ ']", "", match["number"]), " ".join(match["unit"].split())
    if further := re.match(rf"(-|:|bis) ?{NUMBER} ?", unit):
        return None, unit[further.end() :]
    if _GROUPED.fullmatch(digits.partition(",")[0]):
        if not (digits.endswith("00") or _DECIMAL_COMMA.search(letter)):
            return None, unit
        digits = digits.replace(".", "")
    try:
        number = float(digits.replace(",", "."))
    except ValueError:
        return None, unit
    return int(number) if number.is_integer() else number, unit

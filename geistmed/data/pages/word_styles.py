"""The formatting of a Word file that changes what it says: fonts, visibility and list numbers."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from geistmed.data.pages.characters import PRIVATE_USE, in_font

W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"

_OFF = ("0", "false", "off")
_SCRIPT_SHIFT = 4  # half points by which text must be moved to count as raised or lowered
_ROMAN_DIGITS = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
_ROMAN_DIGITS |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}


def find(element: Any, path: str) -> Any:
    """Return the first element at a path such as `pPr/numPr`, or None."""
    for name in path.split("/"):
        if element is None:
            break
        element = next(element.iterchildren(W + name), None)  # quicker than lxml's `find`
    return element


def _by_attribute(element: Any, name: str, attribute: str) -> dict[str, Any]:
    """Return the children of a name, by the value of an attribute."""
    children = () if element is None else element.iterchildren(W + name)
    return {child.get(W + attribute): child for child in children}


def value(element: Any, path: str, default: str = "") -> str:
    """Return the `val` attribute of the element at a path."""
    setting = find(element, path)
    return default if setting is None else str(setting.get(f"{W}val", default))


def is_on(element: Any, path: str) -> bool:
    """Say whether a switch is set. One without a value is on."""
    return find(element, path) is not None and value(element, path) not in _OFF


def spell_number(number: int, number_format: str) -> str:
    """Spell a list's or a footnote's number in one of Word's formats, such as `lowerLetter`."""
    if number_format.endswith("Letter"):
        repeats, letter = divmod(number - 1, 26)
        spelled = chr(ord("a") + letter) * (repeats + 1)
    elif number_format.endswith("Roman"):
        spelled = ""
        for digit, worth in _ROMAN_DIGITS.items():
            count, number = divmod(number, worth)
            spelled += digit * count
    else:
        special = {"none": "", "decimalZero": f"{number:02}", "ordinal": f"{number}."}
        return special.get(number_format, str(number))
    return spelled.upper() if number_format.startswith("upper") else spelled


@dataclass(frozen=True)
class RunFormat:
    """How a run of text appears. `script` is 1 for a superscript and -1 for a subscript."""

    is_hidden: bool
    is_struck: bool
    script: int
    is_shifted: bool  # `script` comes from a position, which Word also uses to align lines
    ascii_font: str
    other_font: str

    def shown(self, text: str) -> str:
        """Return the characters that the run's fonts show for `text`."""
        if self.ascii_font == self.other_font:
            return in_font(text, self.ascii_font)
        fonts = (self.ascii_font if character.isascii() else self.other_font for character in text)
        return "".join(map(in_font, text, fonts))


class Styles:
    """A document's styles, which a run's own properties build on."""

    def __init__(self, root: Any) -> None:
        self._by_id = _by_attribute(root, "style", "styleId")
        self._defaults = {
            style.get(f"{W}type"): style
            for style in self._by_id.values()
            if style.get(f"{W}default", "0") not in _OFF
        }
        self._document_defaults = find(root, "docDefaults/rPrDefault")
        self._formats: dict[tuple[Any, ...], RunFormat] = {}

    def lineage(self, style_id: str, kind: str = "paragraph") -> list[Any]:
        """Return a style, followed by those that it is based on."""
        styles: list[Any] = []
        style = self._by_id.get(style_id, self._defaults.get(kind))
        while style is not None and style not in styles:
            styles.append(style)
            style = self._by_id.get(value(style, "basedOn"))
        return styles

    def run_format(self, run: Any, paragraph_style: str = "", table_style: str = "") -> RunFormat:
        """Return the format of a run, or of any other element that has an `rPr`."""
        properties = find(run, "rPr")
        settings = () if properties is None else [(item.tag, *item.items()) for item in properties]
        key = (paragraph_style, table_style, *settings)
        if key not in self._formats:
            self._formats[key] = self._resolve(run, paragraph_style, table_style)
        return self._formats[key]

    def _resolve(self, run: Any, paragraph_style: str, table_style: str) -> RunFormat:
        lineages = [
            self.lineage(value(run, "rPr/rStyle"), "character"),
            self.lineage(paragraph_style),
            self.lineage(table_style, "table"),
        ]
        styles = [style for lineage in lineages for style in lineage]
        sources = [run, *styles, self._document_defaults]

        def first_with(name: str, candidates: list[Any] = sources) -> Any:
            setting = (source for source in candidates if find(source, f"rPr/{name}") is not None)
            return next(setting, None)

        def toggled(name: str) -> bool:
            """Two kinds of style that both set such a property cancel out (ECMA-376, 17.7.3)."""
            if first_with(name, [run]) is not None:
                return is_on(run, f"rPr/{name}")
            switches = (is_on(first_with(name, lineage), f"rPr/{name}") for lineage in lineages)
            return is_on(self._document_defaults, f"rPr/{name}") or sum(switches) % 2 == 1

        def font(slot: str) -> str:
            for fonts in (find(source, "rPr/rFonts") for source in sources):
                names = {} if fonts is None else fonts.attrib
                if name := names.get(f"{W}{slot}Theme") or names.get(W + slot):
                    return str(name)
            return ""

        alignment = value(first_with("vertAlign"), "rPr/vertAlign")
        script = {"superscript": 1, "subscript": -1}.get(alignment, 0)
        position = value(first_with("position"), "rPr/position", "0")
        shift = float(position[:-2]) * 2 if position.endswith("pt") else float(position)
        is_shifted = not script and abs(shift) >= _SCRIPT_SHIFT
        return RunFormat(
            is_hidden=toggled("vanish"),
            is_struck=toggled("strike") or is_on(first_with("dstrike"), "rPr/dstrike"),
            script=(1 if shift > 0 else -1) if is_shifted else script,
            is_shifted=is_shifted,
            ascii_font=font("ascii"),
            other_font=font("hAnsi") or font("ascii"),
        )


class Numbering:
    """The counters of a document's lists, since the file does not store their items' numbers."""

    def __init__(self, root: Any, styles: Styles) -> None:
        self._styles = styles
        self._lists = _by_attribute(root, "num", "numId")
        self._definitions = _by_attribute(root, "abstractNum", "abstractNumId")
        # Lists with one definition count on together, unless one of them sets a new start.
        self._counters: dict[Any, dict[int, int]] = defaultdict(dict)
        self._started: set[tuple[str, int]] = set()
        self._of_style: dict[str, dict[str, str]] = {}

    def _definition(self, list_id: str) -> Any:
        definition = self._definitions.get(value(self._lists.get(list_id), "abstractNumId"))
        link = value(definition, "numStyleLink")
        linked = (one for one in self._definitions.values() if value(one, "styleLink") == link)
        return next(linked, definition) if link else definition

    def _override(self, list_id: str, depth: int) -> Any:
        return _by_attribute(self._lists.get(list_id), "lvlOverride", "ilvl").get(str(depth))

    def _level(self, list_id: str, depth: int) -> Any:
        if (level := find(self._override(list_id, depth), "lvl")) is not None:
            return level
        return _by_attribute(self._definition(list_id), "lvl", "ilvl").get(str(depth))

    def _place(self, properties: Any, style_id: str) -> tuple[str, int]:
        """Return the id of a paragraph's list and its depth there, which its style may set."""
        if style_id not in self._of_style:
            self._of_style[style_id] = {
                name: setting
                for style in reversed(self._styles.lineage(style_id))
                for name in ("numId", "ilvl")
                if (setting := value(style, f"pPr/numPr/{name}"))
            }
        own, inherited = find(properties, "numPr"), self._of_style[style_id]
        depth = int(value(own, "ilvl") or inherited.get("ilvl", "0"))
        return value(own, "numId") or inherited.get("numId", ""), depth

    def next_marker(self, properties: Any, style_id: str) -> str:
        """Count a paragraph, and return the number or bullet before it, if it has one."""
        list_id, depth = self._place(properties, style_id)
        if list_id not in self._lists or (level := self._level(list_id, depth)) is None:
            return ""
        counters = self._counters[self._definition(list_id)]
        new_start = value(self._override(list_id, depth), "startOverride")
        start = int(new_start or value(level, "start", "0"))
        if new_start and (list_id, depth) not in self._started:
            self._started.add((list_id, depth))
            counters.pop(depth, None)
        counters[depth] = counters.get(depth, start - 1) + 1
        for deeper in [other for other in counters if other > depth]:
            if depth < int(value(self._level(list_id, deeper), "lvlRestart", str(deeper))):
                del counters[deeper]

        def number(placeholder: re.Match[str]) -> str:
            shown_depth = int(placeholder[1]) - 1
            shown_level = self._level(list_id, shown_depth)
            count = counters.setdefault(shown_depth, int(value(shown_level, "start", "0")))
            return spell_number(
                count, "" if is_on(level, "isLgl") else value(shown_level, "numFmt")
            )

        marker = re.sub(r"%([1-9])", number, value(level, "lvlText"))
        marker = PRIVATE_USE.sub("•", self._styles.run_format(level).shown(marker))
        return marker + " " if marker and value(level, "suff") != "nothing" else marker

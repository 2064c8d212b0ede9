"""Reads ClaML (ISO 13120), the XML in which BfArM publishes ICD-10-GM and OPS."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from geistmed.data.streams import open_bytes
from geistmed.errors import GeistmedError


def _text(element: Element) -> str:
    """Returns a label's text without the codes that it refers to."""
    parts = [element.text or ""]
    for child in element:
        inner = "" if child.tag == "Reference" else _text(child)
        parts += [inner if child.tag == "Term" else f" {inner} ", child.tail or ""]
    return "".join(parts)


def _labels(element: Element, kind: str) -> list[str]:
    labels = element.findall(f"Rubric[@kind='{kind}']/Label")
    return [text for label in labels if (text := " ".join(_text(label).replace("()", "").split()))]


class _Classification:
    def __init__(self, root: Element) -> None:
        self.classes = {element.get("code", ""): element for element in root.findall("Class")}
        self.endings: dict[str, list[Element]] = defaultdict(list)  # by their modifier
        for ending in root.findall("ModifierClass"):
            self.endings[ending.get("modifier", "")].append(ending)

    def lineage(self, element: Element | None) -> list[Element]:
        """Returns a class, followed by those above it."""
        classes: list[Element] = []
        while element is not None and element not in classes:
            classes.append(element)
            parent = element.find("SuperClass")
            element = None if parent is None else self.classes.get(parent.get("code", ""))
        return classes

    def modifiers(self, element: Element) -> list[Element]:
        """Returns the `ModifiedBy` elements that hold for a class, which it also inherits."""
        modifiers: dict[str | None, Element] = {}
        for ancestor in reversed(self.lineage(element)):
            modifiers |= {use.get("code"): use for use in ancestor.findall("ModifiedBy")}
            for exclusion in ancestor.findall("ExcludeModifier"):
                modifiers.pop(exclusion.get("code"), None)
        return list(modifiers.values())

    def subcodes(
        self, code: str, title: str, modifiers: list[Element], preceding: str = ""
    ) -> Iterator[tuple[str, str]]:
        """Yields the codes that modifiers form, such as E11.9 and E11.90 from E11."""
        if not modifiers:
            return
        modifier = modifiers[0].get("code", "")
        valid = {ending.get("code") for ending in modifiers[0].findall("ValidModifierClass")}
        for ending in self.endings[modifier]:
            digits = ending.get("code", "")
            exclusions = ending.findall("Meta[@name='excludeOnPrecedingModifier']")
            is_excluded = any(meta.get("value") == preceding for meta in exclusions)
            if is_excluded or (valid and digits not in valid):
                continue
            # A fifth digit directly after a category fills the fourth place with 0: M45.00.
            needs_filler = "." not in code + digits and code[0].isalpha()
            subcode = code + ".0" * needs_filler + digits
            subtitle = ": ".join([title, *_labels(ending, "preferred")[:1]])
            yield subcode, subtitle
            yield from self.subcodes(subcode, subtitle, modifiers[1:], f"{modifier} {digits}")

    def title(self, element: Element) -> str:
        """Returns a class's title. In OPS, that of a subcode only continues its parent's."""
        if long_titles := _labels(element, "preferredLong"):
            return long_titles[0]
        is_procedure = element.get("code", "")[:1].isdecimal()
        parents = [above for above in self.lineage(element)[1:2] if "." in element.get("code", "")]
        titles = [self.title(parent) for parent in parents if is_procedure]
        return ": ".join([*titles, *_labels(element, "preferred")[:1]])


def read_claml(file: Path) -> Iterator[tuple[str, str]]:
    """Yields each category's code with its title and its inclusion terms."""
    try:
        with open_bytes(file) as stream:
            classification = _Classification(ElementTree.parse(stream).getroot())
    except ElementTree.ParseError as error:
        raise GeistmedError(f"{file} is no valid XML ({error}). Download it again.") from None
    for code, element in classification.classes.items():
        if element.get("kind") in ("chapter", "block") or not (
            title := classification.title(element)
        ):
            continue
        pairs = [(code, name) for name in (title, *_labels(element, "inclusion"))]
        if element.find("SubClass") is None:
            pairs += classification.subcodes(code, title, classification.modifiers(element))
        mark = {"aster": "*", "optional": "!"}.get(element.get("usage", ""), "")
        yield from ((plain_code + mark, name) for plain_code, name in pairs)

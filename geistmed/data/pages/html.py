"""The text of the HTML and plain text that Word files and FHIR resources embed."""

import re
from collections import Counter
from typing import Any

from geistmed.data.pages.characters import (
    NEEDS_OCR,
    STAMP_LETTERS,
    as_script,
    check_box,
    checked,
    count_letters,
    in_font,
)
from geistmed.errors import GeistmedError

_UNSEEN = {"head", "script", "style", "template"}
_HIDING_STYLE = re.compile(r"display:none|visibility:hidden|mso-hide:all")
_BLOCKS = re.compile(r"p|div|h\d|li|[uod]l|d[td]|table|tr|caption|pre|blockquote|section|hr")
_BLOCK_EDGE, _SOFT_SPACE = "\0", "\1"  # several in a row show as one


def _style_rules(root: Any) -> dict[str, str]:
    """Return the declarations of the style sheets by selector, such as `p` or `.hidden`."""
    rules: dict[str, str] = {}
    sheets = re.sub(r"(?s)/\*.*?\*/|<!--|-->", "", " ".join(root.xpath("//style/text()")))
    for rule in re.sub(r"@media[^{}]*\{(?:[^{}]*\{[^{}]*\})*", "", sheets).split("}"):
        selectors, _, declarations = rule.partition("{")
        for selector in map(str.strip, selectors.split(",")):
            rules[selector] = f"{rules.get(selector, '')};{declarations}"
    return rules


class _Renderer:
    """A walk over a page's elements, which follows the styles that hide or change text."""

    def __init__(self, root: Any, where: str) -> None:
        self.rules, self.where = _style_rules(root), where
        self.struck_characters = 0
        self.list_items = Counter[Any]()

    def _style(self, element: Any) -> str:
        tag, classes = element.tag, element.get("class", "").split()
        selectors = [tag, *(f"{prefix}.{name}" for name in classes for prefix in ("", tag))]
        declarations = [self.rules.get(name, "") for name in (*selectors, f"#{element.get('id')}")]
        return re.sub(r"[\s\"']", "", ";".join([*declarations, element.get("style", "")])).lower()

    def _list_marker(self, item: Any) -> str:
        parent = item.getparent()
        if parent.tag != "ol":
            return "• "
        self.list_items[parent] += 1
        return f"{int(parent.get('start', 1)) + self.list_items[parent] - 1}. "

    def text(self, element: Any, font: str = "", keeps_spaces: bool = False) -> str:
        tag = element.tag
        if not isinstance(tag, str) or tag in _UNSEEN or "hidden" in element.attrib:
            return ""
        if _HIDING_STYLE.search(style := self._style(element)):
            return ""
        if tag in ("iframe", "object", "embed"):
            raise GeistmedError(f"{self.where} embeds an <{tag}>, which is not read. Use a PDF.")
        if tag == "br":
            return "\n"
        if tag == "input":
            if element.checkable:
                return check_box(element.checked)
            return element.get("value", "") if element.type not in ("hidden", "password") else ""
        if tag == "select":
            chosen = element.xpath(".//option[@selected]") or element.xpath(".//option")[:1]
            return ", ".join(option.text_content().strip() for option in chosen)

        font = [element.get("face", font), *re.findall(r"font-family:([^;,]+)", style)][-1]
        keeps_spaces = keeps_spaces or tag in ("pre", "textarea") or "white-space:pre" in style

        def shown(source: str | None) -> str:
            source = in_font(source or "", font)
            return source if keeps_spaces else re.sub(r"[ \t\r\n]+", _SOFT_SPACE, source)

        children = (self.text(child, font, keeps_spaces) + shown(child.tail) for child in element)
        text = shown(element.text) + "".join(children)
        if tag in ("s", "strike", "del") or "line-through" in style:
            self.struck_characters += len(text)
            return ""
        is_raised = tag == "sup" or "vertical-align:super" in style
        if is_raised or tag == "sub" or "vertical-align:sub" in style:
            return as_script(text.replace(_SOFT_SPACE, " "), is_raised)
        edges = _BLOCK_EDGE + _SOFT_SPACE
        if tag in ("td", "th"):
            return text.strip(edges) + "\t"
        if tag == "tr":
            text = text.replace("\t" + _SOFT_SPACE, "\t").removesuffix("\t")
        if tag == "li":
            text = self._list_marker(element) + text.strip(edges)
        return _BLOCK_EDGE + text + _BLOCK_EDGE if _BLOCKS.fullmatch(tag) else text


def html_text(markup: str, where: str) -> str:
    """Return the text that a browser shows of an HTML page. Nothing that it links is opened."""
    import lxml.html

    parser = lxml.html.HTMLParser(encoding="utf-8", huge_tree=True)
    root = lxml.html.document_fromstring(markup.strip().encode() or b"<p>", parser)
    renderer = _Renderer(root, where)
    try:
        text = re.sub(f"{_SOFT_SPACE}+", _SOFT_SPACE, renderer.text(root))
    except RecursionError:
        raise GeistmedError(f"{where} has hundreds of tags that never close. Use a PDF.") from None
    text = re.sub(f"{_SOFT_SPACE}?\n?{_BLOCK_EDGE}[{_BLOCK_EDGE}{_SOFT_SPACE}]*", "\n", text)
    text = re.sub(f"{_SOFT_SPACE}?\n{_SOFT_SPACE}?", "\n", text).replace(_SOFT_SPACE, " ").strip()
    if count_letters(text) < STAMP_LETTERS and root.find(".//img") is not None:
        raise GeistmedError(f"{where} holds only pictures. {NEEDS_OCR}")
    return checked(text, renderer.struck_characters, where)

"""The text of a Word file, as Word shows it with all tracked changes accepted.

python-docx opens the package, but its text lacks fields, text boxes, notes and list numbers.
docx2python and mammoth show hidden text and skip embedded parts. So the XML is walked here.
"""

import email
import email.policy
import io
import logging
import re
import zipfile
from collections import Counter
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import Any

from docx.opc.package import OpcPackage
from docx.opc.part import XmlPart
from docx.oxml import parse_xml

from geistmed.data.archives import check_size
from geistmed.data.pages import characters
from geistmed.data.pages.characters import NEEDS_OCR, as_script, check_box, in_font
from geistmed.data.pages.html import html_text
from geistmed.data.pages.word_styles import Numbering, Styles, W, find, is_on, spell_number, value
from geistmed.data.streams import decode
from geistmed.errors import GeistmedError

log = logging.getLogger(__name__)

R = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}"
_SIGNS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_UNSEEN = ("del", "moveFrom", "rt")  # besides the properties, whose names end in `Pr`
_UNREADABLE = {
    "chart": "a chart",
    "control": "an ActiveX control",
    "subDoc": "a link to a subdocument",
    **dict.fromkeys(("nary", "rad", "m", "eqArr"), "a formula"),
}
_PICTURE_PROGRAM = re.compile(r"(?i)picture|pbrush|photo|paint|corel|image|static")
_SYMBOL_FIELD = re.compile(r'(?i)SYMBOL\s+(0x\w+|\d+)(?:.*\\f\s*(?:"(.*?)"|(\w+)))?')
_SCAN_AREA = 200 * 360_000**2  # 200 square centimetres, a third of a page, in Word's units

Piece = tuple[str, int]  # some text, and 1 if it is raised or -1 if it is lowered


def word_text(content: bytes, where: str) -> str:
    """Return the headers, body, notes and footers of a `.docx` file. `where` is for messages."""
    check_size(zipfile.ZipFile(io.BytesIO(content)), where)
    main = _related(OpcPackage.open(io.BytesIO(content)), "officeDocument")
    if (body := find(_xml(main), "body")) is None:
        raise GeistmedError(f"{where} is no ordinary Word document. Save it again as .docx.")
    file = _File(main, where)
    text = file.body_text(body)
    texts = [*file.margins(body, "header"), text, file.notes(), *file.margins(body, "footer")]
    return characters.checked("\n\n".join(filter(str.strip, texts)), file.struck, where)


def _related(source: Any, kind: str) -> Any:
    """Return the part of a kind, such as `styles`, or None."""
    relations = (one for one in source.rels.values() if not one.is_external)
    return next((one.target_part for one in relations if one.reltype.endswith(f"/{kind}")), None)


def _xml(part: Any) -> Any:
    """Return the XML of a part, or None for none. python-docx has parsed the kinds it knows."""
    return part.element if isinstance(part, XmlPart) else part and parse_xml(part.blob)


@cache
def _local_name(tag: str) -> str:
    return tag.rpartition("}")[2]


def _joined(pieces: list[Piece]) -> str:
    """Join pieces. Word often splits one superscript into several runs."""
    stretches = []
    for script, group in groupby(filter(itemgetter(0), pieces), itemgetter(1)):
        text = "".join(map(itemgetter(0), group))
        stretches.append(as_script(text, script > 0) if script else text)
    return "".join(stretches)


class _File:
    """A Word file, with all that its flows of text share while they are read."""

    def __init__(self, main: Any, where: str) -> None:
        self.main, self.where = main, where
        self.styles = Styles(_xml(_related(main, "styles")))
        self.numbering = Numbering(_xml(_related(main, "numbering")), self.styles)
        self.note_marks: dict[str, dict[str, str]] = {"footnote": {}, "endnote": {}}  # by their ids
        self.note_numbers = Counter[str]()
        self.struck = 0  # characters
        self.picture_areas: list[int] = []

    def refusal(self, what: str, remedy: str = "Save the file as a PDF.") -> GeistmedError:
        return GeistmedError(f"{self.where} holds {what}, which cannot be read. {remedy}")

    def body_text(self, body: Any) -> str:
        """Read the body, and refuse one that is a scan."""
        story = _Story(self, self.main)
        text = story.text(body)
        if story.is_in_instruction:
            raise self.refusal("a field that never ends", "Save the file again in Word.")
        is_large = any(area > _SCAN_AREA for area in self.picture_areas)
        needed = characters.CAPTION_LETTERS if is_large else characters.STAMP_LETTERS
        if self.picture_areas and characters.count_letters(text) < needed:
            raise GeistmedError(f"{self.where} holds only pictures. Save it as a PDF. {NEEDS_OCR}")
        if is_large:
            log.warning("%s has a large picture, whose text is not read. %s", self.where, NEEDS_OCR)
        return text

    def margins(self, body: Any, kind: str) -> list[str]:
        """Read each header or footer once. Word keeps those that are switched off in the file."""
        has_even_pages = is_on(_xml(_related(self.main, "settings")), "evenAndOddHeaders")
        parts: dict[str, Any] = {}  # a section inherits those that it does not set
        texts: list[str] = []
        for section in body.iter(f"{W}sectPr"):
            if section.getparent().tag == f"{W}sectPrChange":
                continue
            for reference in section.iterchildren(f"{W}{kind}Reference"):
                parts[reference.get(f"{W}type")] = self.main.related_parts[reference.get(f"{R}id")]
            is_used = {"first": is_on(section, "titlePg"), "default": True, "even": has_even_pages}
            used = (parts[pages] for pages in is_used if is_used[pages] and pages in parts)
            texts += (_Story(self, part).text(_xml(part)) for part in used)
        return list(dict.fromkeys(texts))

    def notes(self) -> str:
        """Read the footnotes and endnotes that the text refers to."""
        lines = []
        for kind, marks in self.note_marks.items():
            part = _related(self.main, f"{kind}s")
            notes = {note.get(f"{W}id"): note for note in _xml(part)} if marks else {}
            for note_id, mark in list(marks.items()):
                lines.append(f"{mark} {_Story(self, part).text(notes[note_id]).strip()}".strip())
        return "\n".join(lines)

    def embedded_text(self, part: Any) -> str:
        """Read a file in another format, which Word merges into the text when it opens this one."""
        where = f"{self.where}, part {part.partname}"
        content, content_type, charset = part.blob, part.content_type, None
        if content.startswith(b"PK"):
            return word_text(content, where)
        if content_type in ("message/rfc822", "multipart/related"):
            message = email.message_from_bytes(content, policy=email.policy.default)
            if (body := message.get_body()) is not None:
                content, content_type = body.get_payload(decode=True), body.get_content_type()
                charset = body.get_content_charset()
        if "html" in content_type:
            return html_text(decode(content, charset, where), where)
        if content_type == "text/plain":
            return "\n".join(decode(content, charset, where).splitlines())
        remedy = "Open the file in Word, and save it again."
        raise self.refusal(f"the part {part.partname} ({content_type})", remedy)


@dataclass
class _Field:
    """An open field. Its instruction is not shown, and a stored result may follow that."""

    form: Any
    instruction: str = ""
    has_result: bool = False


class _Story:
    """A reader of one flow of text: the body, a header, a note or a text box.

    A method `_read_NAME` reads the elements of that name, and adds what they show to `pieces`.
    An element without such a method shows what its children do.
    """

    def __init__(self, file: _File, part: Any) -> None:
        self.file, self.part = file, part
        self.pieces: list[Piece] = []
        self.fields: list[_Field] = []
        self.text_boxes: list[str] = []  # they follow the paragraph that they are anchored in
        self.paragraph_style = self.table_style = ""
        self.run_format = file.styles.run_format(None)
        self.is_placeholder = False

    @property
    def is_in_instruction(self) -> bool:
        return not all(field.has_result for field in self.fields)

    def text(self, element: Any) -> str:
        return _joined(self._pieces_of(element)).strip("\n")

    def _pieces_of(self, element: Any) -> list[Piece]:
        """Return what an element's children show, without adding it."""
        outer, self.pieces = self.pieces, []
        self._read_children(element)
        inner, self.pieces = self.pieces, outer
        return inner

    def _read_children(self, element: Any) -> None:
        for child in element.iterchildren("*"):
            name = _local_name(child.tag)
            if name in _UNREADABLE:
                raise self.file.refusal(_UNREADABLE[name])
            if name in _SIGNS:
                self._show(_SIGNS[name])
            elif name not in _UNSEEN and not name.endswith("Pr"):
                getattr(self, f"_read_{name}", self._read_children)(child)

    def _add(self, text: str) -> None:
        self.pieces.append((text, 0))

    def _show(self, text: str) -> None:
        """Add text of the current run, unless something keeps it off the page."""
        run = self.run_format
        if self.fields and self.is_in_instruction:
            self.fields[-1].instruction += text
        elif run.is_hidden or self.is_placeholder:
            return
        elif run.is_struck and not text.isspace():
            self.file.struck += len(text)
        else:
            is_aligned_line = run.is_shifted and len(text.strip()) > 4
            self.pieces.append((text, 0 if is_aligned_line else run.script))

    def _read_p(self, paragraph: Any) -> None:
        properties = find(paragraph, "pPr")
        self.paragraph_style = style = value(properties, "pStyle")
        self.run_format = mark = self.file.styles.run_format(properties, style, self.table_style)
        text = _joined(self._pieces_of(paragraph))
        mark_properties = find(properties, "rPr")
        is_deleted = any(find(mark_properties, name) is not None for name in _UNSEEN)
        runs_on = mark.is_hidden or is_deleted  # without its mark, it joins the next paragraph
        if text or not runs_on:
            marker = self.file.numbering.next_marker(properties, style)
            self._add((marker + text if text else "") + ("" if runs_on else "\n"))
        self.pieces += ((f"{box}\n", 0) for box in self.text_boxes)
        self.text_boxes.clear()

    def _read_r(self, run: Any) -> None:
        self.run_format = self.file.styles.run_format(run, self.paragraph_style, self.table_style)
        self._read_children(run)

    def _read_t(self, text: Any) -> None:
        self._show(self.run_format.shown(text.text or ""))

    def _read_sym(self, symbol: Any) -> None:
        self._show(in_font(chr(int(symbol.get(f"{W}char"), 16)), symbol.get(f"{W}font", "")))

    def _read_tbl(self, table: Any) -> None:
        outer_style, self.table_style = self.table_style, value(table, "tblPr/tblStyle")
        self._read_children(table)
        self.table_style = outer_style

    def _read_tr(self, row: Any) -> None:
        if find(row, "trPr/del") is None and not is_on(row, "trPr/hidden"):
            skipped = "\t" * int(value(row, "trPr/gridBefore", "0"))
            self._add(skipped + _joined(self._pieces_of(row)).removesuffix("\t") + "\n")

    def _read_tc(self, cell: Any) -> None:
        self._add(("" if find(cell, "tcPr/cellDel") is not None else self.text(cell)) + "\t")

    def _read_sdt(self, control: Any) -> None:
        """Read a content control, whose prompt ("Click here") is no part of the letter."""
        box = control.find(f"{W}sdtPr/{{*}}checkbox")
        was_placeholder = self.is_placeholder
        self.is_placeholder |= box is None and is_on(control, "sdtPr/showingPlcHdr")
        pieces = self._pieces_of(control)
        self.is_placeholder = was_placeholder
        if box is not None and control.find(f".//{W}r") is None:
            states = [state for checked in box.iter("{*}checked") for state in checked.values()]
            self._show(check_box(states in (["1"], ["true"])))
        self.pieces += pieces

    def _read_instrText(self, instruction: Any) -> None:
        if self.fields:
            self.fields[-1].instruction += instruction.text or ""

    def _read_fldChar(self, mark: Any) -> None:
        kind = mark.get(f"{W}fldCharType")
        if kind == "begin":
            self.fields.append(_Field(find(mark, "ffData")))
        elif self.fields and kind == "separate":
            # Word draws these from their instruction, whatever result another program stored.
            self.fields[-1].has_result = self._drawn_value(self.fields[-1]) is None
        elif self.fields:
            self._show(self._drawn_value(self.fields.pop()) or "")

    def _read_fldSimple(self, element: Any) -> None:
        if (drawn := self._drawn_value(_Field(None, element.get(f"{W}instr", "")))) is None:
            self._read_children(element)
        else:
            self._show(drawn)

    def _drawn_value(self, field: _Field) -> str | None:
        """Return what a field shows, if it is of a kind that stores no result."""
        if (box := find(field.form, "checkBox")) is not None:
            return check_box(is_on(box, "default" if find(box, "checked") is None else "checked"))
        if (dropdown := find(field.form, "ddList")) is not None:
            entries = [entry.get(f"{W}val") for entry in dropdown.findall(f"{W}listEntry")]
            chosen = int(value(dropdown, "result") or value(dropdown, "default", "0"))
            return str(entries[chosen]) if chosen < len(entries) else ""
        instruction = field.instruction.strip()
        if symbol := _SYMBOL_FIELD.match(instruction):
            code = int(symbol[1], 16 if "x" in symbol[1].lower() else 10)
            return in_font(chr(code), symbol[2] or symbol[3] or self.run_format.ascii_font)
        if button := re.match(r"(?i)MACROBUTTON\s+\S+\s+(.*)", instruction):
            return button[1]
        if re.match(r"(?i)EQ\s", instruction):
            raise self.file.refusal("a formula")
        return None

    def _read_footnoteReference(self, reference: Any) -> None:
        """Number a note. The brackets keep its mark from being taken for an exponent."""
        if self.run_format.is_hidden or self.run_format.is_struck:
            return
        kind, note_id = (
            _local_name(reference.tag).removesuffix("Reference"),
            reference.get(f"{W}id"),
        )
        marks, numbers = self.file.note_marks[kind], self.file.note_numbers
        if note_id not in marks and reference.get(f"{W}customMarkFollows") not in ("1", "true"):
            numbers[kind] += 1
            number = spell_number(numbers[kind], "lowerRoman" if kind == "endnote" else "")
            marks[note_id] = f"[{number}]"
        self._add(marks.setdefault(note_id, ""))

    _read_endnoteReference = _read_footnoteReference

    def _read_AlternateContent(self, alternatives: Any) -> None:
        """Read one of the forms in which a text box or an emoji is stored for several programs."""
        before = len(self.pieces) + len(self.text_boxes)
        for alternative in alternatives.iterchildren("*"):
            self._read_children(alternative)
            if len(self.pieces) + len(self.text_boxes) > before:
                return

    def _read_drawing(self, drawing: Any) -> None:
        is_hidden = drawing.xpath(
            "*/*[local-name()='docPr'][@hidden='1' or @hidden='true']"
            " | *[contains(@style, 'visibility:hidden')]"
        )
        if self.run_format.is_hidden or is_hidden:
            return
        if next(drawing.iter("{*}blip", "{*}imagedata"), None) is not None:
            size: Any = next(drawing.iter("{*}extent"), {})
            self.file.picture_areas.append(int(size.get("cx", 0)) * int(size.get("cy", 0)))
        self._read_children(drawing)

    _read_pict = _read_object = _read_drawing

    def _read_OLEObject(self, embedded: Any) -> None:
        program = embedded.get("ProgID") or embedded.get(f"{W}progId", "")
        if not _PICTURE_PROGRAM.search(program):
            raise self.file.refusal(f"an embedded object ({program or 'of an unknown program'})")

    _read_objectEmbed = _read_objectLink = _read_OLEObject

    def _read_txbxContent(self, text_box: Any) -> None:
        self.text_boxes += filter(None, [_Story(self.file, self.part).text(text_box)])

    def _read_textpath(self, word_art: Any) -> None:
        self.text_boxes += filter(None, [word_art.get("string")])

    def _read_relIds(self, smart_art: Any) -> None:
        diagram = _xml(self.part.related_parts[smart_art.get(f"{R}dm")])
        lines = ("".join(paragraph.itertext("{*}t")) for paragraph in diagram.iter("{*}p"))
        self.text_boxes += filter(None, lines)

    def _read_sup(self, script: Any) -> None:
        self._add(as_script(self.text(script), _local_name(script.tag) == "sup"))

    _read_sub = _read_sup

    def _read_f(self, fraction: Any) -> None:
        """Read a formula's fraction. A shape's formulas have the same name, and no parts."""
        terms = map(self.text, fraction.iterchildren("{*}num", "{*}den"))
        self._add("/".join(term if term.isalnum() else f"({term})" for term in terms))

    def _read_d(self, brackets: Any) -> None:
        self._add(f"({self.text(brackets)})")

    def _read_altChunk(self, chunk: Any) -> None:
        self._add(self.file.embedded_text(self.part.related_parts[chunk.get(f"{R}id")]) + "\n")

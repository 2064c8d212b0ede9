"""The text of a PDF, as a viewer shows it.

`Page` asks PDFium what lies where. The functions after it drop the glyphs that are invisible or
struck, join accents and superscripts, add a form's values, and tell a scan from a letter.
"""

import ctypes
import logging
import math
import re
import threading
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pypdfium2 as pdfium
from pypdfium2 import raw

from geistmed.data.pages import characters
from geistmed.data.pages.characters import NEEDS_OCR, UNKNOWN, as_script, check_box, in_font
from geistmed.errors import GeistmedError

log = logging.getLogger(__name__)

PIXELS = 1200  # along the longer side of a page. All places are in these pixels, from the top left.

_HIDDEN_FLAGS = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
_LINE_END_HYPHEN = 2  # PDFium's code for one, after which it leaves the line break out
_MAX_NESTING = 15
_PDFIUM_LOCK = threading.Lock()  # PDFium must not be called from two threads at once
_LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}
# Accents that are set as characters of their own, and their combining forms.
_ACCENTS = {
    accent: unicodedata.normalize("NFKD", accent)[-1]
    for accent in "¨´¸¯˘˙˚˛˜˝"  # noqa: RUF001
} | {"`": "\u0300", "^": "\u0302", "ˆ": "\u0302", "~": "\u0303", "ˇ": "\u030c"}  # noqa: RUF001
# Differences between shades of grey, of which there are 256.
_FAINTEST_CONTRAST, _INK_CONTRAST = 8, 40
# Shares of a page's area: those that pictures cover, and those that ink does.
_LARGE_PICTURE, _WHOLE_PAGE = 0.3, 0.7
_SPECKS, _DENSEST_PRINT = 0.0005, 0.2


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def centre(self) -> tuple[float, float]:
        return (self.left + self.right) / 2, (self.top + self.bottom) / 2

    @property
    def pixels(self) -> tuple[slice, slice]:
        """The box as an index into the page's image, with a margin of one pixel."""
        top, left = max(int(self.top) - 1, 0), max(int(self.left) - 1, 0)
        return slice(top, max(int(self.bottom) + 2, 0)), slice(left, max(int(self.right) + 2, 0))


@dataclass(slots=True)
class Glyph:
    """A character or a form's value. `gap` is the white space that comes before it."""

    text: str
    box: Box
    baseline: float
    size: float  # of its font, or 0 if it does not run from left to right
    gap: str = ""


def _string(getter: Callable[..., int], *arguments: Any) -> str:
    """Call one of PDFium's functions that fill a buffer with UTF-16."""
    size = getter(*arguments, None, 0)
    buffer = (ctypes.c_ushort * (size // 2 + 1))()
    getter(*arguments, buffer, size)
    return bytes(buffer).decode("utf-16-le", "replace").rstrip("\0")


class Page:
    """One page of a PDF, turned as a viewer shows it."""

    def __init__(self, page: pdfium.PdfPage) -> None:
        self._page = page
        self._scale = PIXELS / max(page.get_size())
        left, bottom, right, top = page.get_bbox()
        self._to_pixels = {
            0: pdfium.PdfMatrix(1, 0, 0, -1, -left, top),
            90: pdfium.PdfMatrix(0, 1, 1, 0, -bottom, -left),
            180: pdfium.PdfMatrix(-1, 0, 0, 1, right, -bottom),
            270: pdfium.PdfMatrix(0, -1, -1, 0, top, right),
        }[page.get_rotation()].scale(self._scale, self._scale)

    def _box(self, left: float, bottom: float, right: float, top: float) -> Box:
        x1, y1 = self._to_pixels.on_point(left, bottom)
        x2, y2 = self._to_pixels.on_point(right, top)
        x1, x2 = (x1, x2) if x1 < x2 else (x2, x1)
        return Box(x1, y1, x2, y2) if y1 < y2 else Box(x1, y2, x2, y1)

    @cached_property
    def image(self) -> np.ndarray:
        """The page in shades of grey, from 0 for black to 255."""
        bitmap = self._page.render(scale=self._scale, grayscale=True, may_draw_forms=False)
        return np.array(bitmap.to_numpy()).reshape(bitmap.height, bitmap.width)

    @cached_property
    def _graphics(self) -> list[tuple[int, Box]]:
        graphics = []
        kinds = (raw.FPDF_PAGEOBJ_IMAGE, raw.FPDF_PAGEOBJ_PATH)
        for graphic in self._page.get_objects(kinds, max_depth=_MAX_NESTING):
            bounds, container = graphic.get_bounds(), graphic.container
            while container is not None:
                bounds, container = container.get_matrix().on_rect(*bounds), container.container
            graphics.append((graphic.type, self._box(*bounds)))
        return graphics

    @cached_property
    def picture_share(self) -> float:
        """The area of the pictures, as a share of the page's."""
        pictures = (box for kind, box in self._graphics if kind == raw.FPDF_PAGEOBJ_IMAGE)
        return sum(box.width * box.height for box in pictures) / self.image.size

    @property
    def thin_lines(self) -> list[Box]:
        """The horizontal lines, and the marks by which a reviewer struck text out."""
        paths = (box for kind, box in self._graphics if kind == raw.FPDF_PAGEOBJ_PATH)
        lines = [box for box in paths if box.height < 5 and box.width > 2 * box.height]
        for annotation, _ in self._annotations(raw.FPDF_ANNOT_STRIKEOUT):
            corners = raw.FS_QUADPOINTSF()
            for index in range(raw.FPDFAnnot_CountAttachmentPoints(annotation)):
                raw.FPDFAnnot_GetAttachmentPoints(annotation, index, corners)
                middle = (corners.y1 + corners.y3) / 2
                lines.append(self._box(corners.x1, middle, corners.x2, middle))
        return lines

    def glyphs(self) -> Iterator[Glyph]:
        """Yield the characters in PDFium's reading order."""
        text_page = self._page.get_textpage()
        handle, gap, last_stretch = text_page.raw, "", None
        left, right, bottom, top = (ctypes.c_double() for _ in range(4))
        for index in range(text_page.count_chars()):
            text = chr(code := raw.FPDFText_GetUnicode(handle, index))
            is_unmapped = text != " " and raw.FPDFText_HasUnicodeMapError(handle, index) == 1
            if text.isspace() and not is_unmapped:
                gap = "\n" if text in "\r\n" or gap == "\n" else " "
                continue
            if (stretch := bytes(raw.FPDFText_GetTextObject(handle, index))) != last_stretch:
                last_stretch, (font, baseline, size) = stretch, self._setting(handle, index)
            is_hyphen = code == _LINE_END_HYPHEN and not is_unmapped
            if is_hyphen:
                text = "-"
            elif is_unmapped or 0xF000 <= code <= 0xF0FF:
                text = UNKNOWN if 255 < code < 0xF000 else in_font(chr(0xF000 + code % 256), font)
            elif code < 256 and "dings" in font:
                text = in_font(text, font)
            raw.FPDFText_GetCharBox(handle, index, left, right, bottom, top)
            box = self._box(left.value, bottom.value, right.value, top.value)
            yield Glyph(text, box, baseline, size, gap)
            gap = "\n" if is_hyphen else ""

    def _setting(self, handle: Any, index: int) -> tuple[str, float, float]:
        """Return the font, baseline and size that a character shares with its stretch of text."""
        x, y, name = ctypes.c_double(), ctypes.c_double(), ctypes.create_string_buffer(256)
        raw.FPDFText_GetFontInfo(handle, index, name, len(name), None)
        raw.FPDFText_GetCharOrigin(handle, index, x, y)
        raw.FPDFText_GetMatrix(handle, index, matrix := raw.FS_MATRIX())
        start = self._to_pixels.on_point(x.value, y.value)
        ahead = self._to_pixels.on_point(x.value + matrix.a, y.value + matrix.b)
        is_level = abs(ahead[1] - start[1]) < 0.002 * (ahead[0] - start[0])
        size = abs(raw.FPDFText_GetFontSize(handle, index)) * math.hypot(matrix.c, matrix.d)
        font = name.value.decode("latin-1").rpartition("+")[2]  # past a subset's prefix
        return font, start[1], size * self._scale * is_level

    def _annotations(self, *subtypes: int) -> Iterator[tuple[Any, Box]]:
        for index in range(raw.FPDFPage_GetAnnotCount(self._page)):
            annotation = raw.FPDFPage_GetAnnot(self._page, index)
            try:
                is_hidden = raw.FPDFAnnot_GetFlags(annotation) & _HIDDEN_FLAGS
                if raw.FPDFAnnot_GetSubtype(annotation) in subtypes and not is_hidden:
                    raw.FPDFAnnot_GetRect(annotation, rect := raw.FS_RECTF())
                    yield annotation, self._box(rect.left, rect.bottom, rect.right, rect.top)
            finally:
                raw.FPDFPage_CloseAnnot(annotation)

    def filled_in(self) -> Iterator[Glyph]:
        """Yield what was entered in a form or typed onto the page, which lies above its text."""
        for annotation, box in self._annotations(raw.FPDF_ANNOT_WIDGET, raw.FPDF_ANNOT_FREETEXT):
            if raw.FPDFAnnot_GetSubtype(annotation) == raw.FPDF_ANNOT_WIDGET:
                text = self._field_value(annotation)
            else:
                text = _string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
            if box.width and box.height and text.strip():
                yield Glyph("\n".join(text.strip().splitlines()), box, box.bottom, 0)

    def _field_value(self, widget: Any) -> str:
        form = self._page.formenv
        if form is None:  # tools that join PDFs often keep the fields and lose the form
            if state := _string(raw.FPDFAnnot_GetStringValue, widget, b"AS"):
                return check_box(state != "Off")
            return _string(raw.FPDFAnnot_GetStringValue, widget, b"V")
        kind = raw.FPDFAnnot_GetFormFieldType(form, widget)
        if kind in (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON):
            return check_box(raw.FPDFAnnot_IsChecked(form, widget))
        if kind in (raw.FPDF_FORMFIELD_COMBOBOX, raw.FPDF_FORMFIELD_LISTBOX):
            options = range(raw.FPDFAnnot_GetOptionCount(form, widget))
            if labels := [
                _string(raw.FPDFAnnot_GetOptionLabel, form, widget, option)
                for option in options
                if raw.FPDFAnnot_IsOptionSelected(form, widget, option)
            ]:
                return ", ".join(labels)
        elif kind != raw.FPDF_FORMFIELD_TEXTFIELD:
            return ""
        if raw.FPDFAnnot_GetFormFieldFlags(form, widget) & raw.FPDF_FORMFLAG_TEXT_PASSWORD:
            return ""
        return _string(raw.FPDFAnnot_GetFormFieldValue, form, widget)


def _split(glyphs: Iterable[Glyph], gaps: str) -> list[list[Glyph]]:
    """Split glyphs into words or lines, at these kinds of white space."""
    groups: list[list[Glyph]] = []
    for glyph in glyphs:
        if not groups or (glyph.gap and glyph.gap in gaps):
            groups.append([])
        groups[-1].append(glyph)
    return groups


def _bounds(glyphs: list[Glyph]) -> Box:
    lefts, tops, rights, bottoms = zip(*(glyph.box for glyph in glyphs), strict=True)
    return Box(min(lefts), min(tops), max(rights), max(bottoms))


def _without(glyphs: list[Glyph], unwanted: list[Glyph]) -> list[Glyph]:
    """Remove glyphs, and keeps the line break or space before them."""
    if not unwanted:
        return glyphs
    unwanted_ids, kept, gap = set(map(id, unwanted)), [], ""
    for glyph in glyphs:
        gap = "\n" if "\n" in (gap, glyph.gap) else gap or glyph.gap
        if id(glyph) not in unwanted_ids:
            glyph.gap, gap = gap, ""
            kept.append(glyph)
    return kept


def _invisible(glyphs: list[Glyph], image: np.ndarray) -> list[Glyph]:
    """Find the words that leave no trace: white, blacked out, not drawn, or beside the page."""
    invisible = []
    for word in _split(glyphs, " \n"):
        bounds = _bounds(word)
        pixels = image[bounds.pixels]
        is_measurable = bounds.width > 0 and bounds.height > 0
        if not pixels.size or (is_measurable and pixels.max() - pixels.min() < _FAINTEST_CONTRAST):
            invisible += word
    return invisible


def _struck(glyphs: list[Glyph], lines: list[Box]) -> list[Glyph]:
    """Find glyphs with a line through them. A form's line, which runs on beyond them, is none."""
    if not (glyphs and lines):
        return []
    places = np.array([(glyph.box.centre[0], glyph.baseline, glyph.size) for glyph in glyphs])
    centres, baselines, sizes = places.T
    struck = []
    for line in lines:
        heights = baselines - line.centre[1]
        is_crossed = (heights > 0.15 * sizes) & (heights < 0.5 * sizes)
        is_crossed &= (centres > line.left) & (centres < line.right)
        if crossed := [glyphs[index] for index in np.flatnonzero(is_crossed)]:
            bounds = _bounds(crossed)
            if max(bounds.left - line.left, line.right - bounds.right) < 0.6 * crossed[0].size:
                struck += crossed
    return struck


def _join_accents(glyphs: list[Glyph]) -> list[Glyph]:
    """Put each detached accent on the letter that it is drawn over."""
    accents = []
    for index, accent in enumerate(glyphs):
        if accent.text not in _ACCENTS:
            continue
        for letter in glyphs[max(index - 1, 0) : index + 2]:
            is_over = letter.box.left < accent.box.centre[0] < letter.box.right
            is_on_line = abs(letter.baseline - accent.baseline) < letter.size / 2
            if letter is not accent and letter.text.isalpha() and is_over and is_on_line:
                base = letter.text.replace("\N{LATIN SMALL LETTER DOTLESS I}", "i")
                letter.text = base + _ACCENTS[accent.text]
                accents.append(accent)
                break
    # PDFium takes the steps back and forth around an accent for gaps between words.
    kept = _without(glyphs, accents)
    for before, after in pairwise(kept) if accents else ():
        is_accented = any(map(unicodedata.combining, before.text[-1] + after.text[-1]))
        if is_accented and abs(after.box.left - before.box.right) < 0.2 * after.size:
            after.gap = ""
    return kept


def _script(glyph: Glyph, base: Glyph, previous: Glyph) -> int:
    """Return 1 if a glyph is a superscript of `base`, -1 for a subscript, and otherwise 0."""
    if glyph.baseline == base.baseline or not 0 < glyph.size <= 1.01 * base.size:
        return 0
    rise = (base.baseline - glyph.baseline) / base.size
    is_smaller = glyph.size < 0.9 * base.size
    is_adjacent = -0.3 < (glyph.box.left - previous.box.right) / base.size < 0.3
    if is_adjacent and (0.15 if is_smaller else 0.25) < rise < 0.7:
        return 1
    return -1 if is_adjacent and is_smaller and -0.5 < rise < -0.05 else 0


def _join_scripts(glyphs: list[Glyph]) -> list[Glyph]:
    """Spell superscripts and subscripts out, as part of the glyph that they follow."""
    joined: list[Glyph] = []
    index = 0
    while index < len(glyphs):
        joined.append(base := glyphs[index])
        index = start = index + 1
        script = _script(glyphs[start], base, base) if start < len(glyphs) else 0
        if not script:
            continue
        while index < len(glyphs) and _script(glyphs[index], base, glyphs[index - 1]) == script:
            index += 1
        base.text += as_script("".join(glyph.text for glyph in glyphs[start:index]), script > 0)
        # PDFium may take the return to the baseline for a new line.
        if index < len(glyphs) and abs(glyphs[index].baseline - base.baseline) < 0.1 * base.size:
            distance = glyphs[index].box.left - glyphs[index - 1].box.right
            glyphs[index].gap = glyphs[index].gap and " " * (distance > 0.2 * base.size)
    return joined


def _insert(entry: Glyph, lines: list[list[Glyph]]) -> None:
    """Put a form's value into the line that it stands in, or else into a new one at its height."""
    box = entry.box

    def distance(line: list[Glyph]) -> float:
        bounds = _bounds(line)
        return max(bounds.left - box.right, box.left - bounds.right, 0) + abs(bounds.top - box.top)

    beside = [line for line in lines if box.top <= _bounds(line).centre[1] <= box.bottom]
    if not beside:
        above = [index for index, line in enumerate(lines) if _bounds(line).centre[1] < box.top]
        nearest = max(above, key=lambda index: (_bounds(lines[index]).bottom, index), default=-1)
        lines.insert(nearest + 1, [entry])
        return
    line = min(beside, key=distance)
    if entry.text in "☐☒":  # it replaces a box that is printed under it
        line[:] = [
            glyph
            for glyph in line
            if glyph.text not in "☐□❑" or not box.left < glyph.box.centre[0] < box.right
        ]
    place = sum(glyph.box.centre[0] < box.left for glyph in line)
    line.insert(place, entry)
    for glyph in line[place : place + 2]:
        glyph.gap = " "


def _spelled(lines: list[list[Glyph]]) -> str:
    texts = ("".join([" " * bool(glyph.gap) + glyph.text for glyph in line]) for line in lines)
    text = "\n".join(map(str.strip, texts)).translate(_LIGATURES)
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return unicodedata.normalize("NFC", re.sub("[\0-\10\16-\37\ufffe]", "\ufffd", text))


class _Picture(Enum):
    """What a page shows besides its text."""

    NOTHING = auto()  # or only a logo, a letterhead or the scan that its text was recognised from
    FIGURE = auto()
    SCAN = auto()


def _unread_picture(page: Page, glyphs: list[Glyph], text: str) -> _Picture:
    """Compare the print on a page with its text layer."""
    has_only_stamp = characters.count_letters(text) < characters.STAMP_LETTERS
    if page.picture_share < _LARGE_PICTURE:
        has_graphics = page.picture_share > 0 or (not text and np.ptp(page.image) > _INK_CONTRAST)
        return _Picture.FIGURE if has_graphics and has_only_stamp else _Picture.NOTHING
    ink = np.abs(page.image - np.median(page.image)) > _INK_CONTRAST
    unread = ink.copy()
    for word in _split(glyphs, " \n"):
        unread[_bounds(word).pixels] = False
    margin = 0 if has_only_stamp else len(ink) // 6  # a letterhead may be a picture too
    body = slice(margin, len(ink) - margin)
    unread_share = unread[body].mean()
    if unread_share < _SPECKS or unread_share < 0.75 * ink[body].mean():
        return _Picture.FIGURE if has_only_stamp else _Picture.NOTHING
    is_photograph = unread_share > _DENSEST_PRINT and page.picture_share < _WHOLE_PAGE
    return _Picture.FIGURE if is_photograph else _Picture.SCAN


def _has_own_text(text: str, picture: _Picture) -> bool:
    """Say whether a page has any text or, beside a picture, more than a caption."""
    if picture is _Picture.NOTHING:
        return bool(text)
    return characters.count_letters(text) > characters.CAPTION_LETTERS


def _read_page(page: Page, where: str) -> tuple[str, _Picture]:
    all_glyphs = glyphs = list(page.glyphs())
    if page.picture_share < _LARGE_PICTURE:  # the text that OCR adds to a scan is never visible
        glyphs = _without(glyphs, _invisible(glyphs, page.image))
    struck = _struck(glyphs, page.thin_lines)
    lines = _split(_join_scripts(_join_accents(_without(glyphs, struck))), "\n")
    for entry in sorted(page.filled_in(), key=lambda entry: entry.box.top):
        _insert(entry, lines)
    text = characters.checked(
        _spelled(lines), len(struck), where, "Run `ocrmypdf --force-ocr` on it."
    )
    return text, _unread_picture(page, all_glyphs, text)


def _read_document(document: pdfium.PdfDocument, where: str) -> str:
    if document.get_formtype() == raw.FORMTYPE_XFA_FULL:
        raise GeistmedError(f"{where} is an XFA form, which is not read. Print it to a new PDF.")
    if document.get_formtype() == raw.FORMTYPE_ACRO_FORM:
        document.init_forms()
    texts, pictures = [], []
    for index in range(len(document)):
        with closing(document[index]) as page:
            text, picture = _read_page(Page(page), f"{where}, page {index + 1}")
        texts.append(text)
        pictures.append(picture)

    def pages_with(*kinds: _Picture) -> str:
        return ", ".join(str(number) for number, kind in enumerate(pictures, 1) if kind in kinds)

    # What OCR has left unread is a drawing or handwriting, and another run would not help.
    makers = document.get_metadata_value("Creator") + document.get_metadata_value("Producer")
    if "ocr" not in makers.lower() or not any(texts):
        if not any(map(_has_own_text, texts, pictures)):
            raise GeistmedError(f"{where} has no text layer, or only a stamp. {NEEDS_OCR}")
        if scans := pages_with(_Picture.SCAN):
            raise GeistmedError(f"{where} has a scan on page {scans}. {NEEDS_OCR}")
    if unread := pages_with(_Picture.SCAN, _Picture.FIGURE):
        log.warning("%s: a picture on page %s is not read. %s", where, unread, NEEDS_OCR)
    for index in range(document.count_attachments()):
        name = document.get_attachment(index).get_name()
        log.warning("%s: the attached file %s is not read. Save it by itself.", where, name)
    return "\n\n".join(filter(None, texts))


def pdf_text(content: bytes, where: str) -> str:
    """Return the text of a PDF's pages, with its form's values. `where` is for messages."""
    with _PDFIUM_LOCK:
        try:
            document = pdfium.PdfDocument(content)
        except pdfium.PdfiumError as error:
            if error.err_code == raw.FPDF_ERR_PASSWORD:
                raise GeistmedError(f"{where} has a password. Save it without one.") from None
            raise
        with closing(document):
            return _read_document(document, where)

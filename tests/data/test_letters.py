"""Word files: what is read is what Word shows. The letters are model-written."""

import random
import zipfile

import docx
import pytest

from geistmed.data.document import Document
from geistmed.data.pages.word_styles import spell_number
from geistmed.errors import GeistmedError
from tests.data.samples import read, save

OFFICE = "http://schemas.openxmlformats.org/officeDocument/2006"
NAMESPACES = (
    'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" '
    f'xmlns:r="{OFFICE}/relationships" xmlns:m="{OFFICE}/math" xmlns:mc="urn:mc" '
    'xmlns:w14="urn:w14" xmlns:o="urn:o" xmlns:v="urn:v" xmlns:a="urn:a" xmlns:wp="urn:wp"'
)


def word_file(file, body, **parts):
    """Each part is named by its id. It is XML of that kind, or a content type with its bytes."""

    def relationships(*rows):
        lines = (
            f'<Relationship Id="{name}" Type="{OFFICE}/relationships/{kind}" Target="{name}"/>'
            for name, kind in rows
        )
        namespace = "http://schemas.openxmlformats.org/package/2006/relationships"
        return f'<Relationships xmlns="{namespace}">{"".join(lines)}</Relationships>'

    related = [(name, name.rstrip("123")) for name in parts]
    types = ""
    with zipfile.ZipFile(file, "w") as package:
        for name, part in {"document": f"<w:body>{body}</w:body>", **parts}.items():
            if isinstance(part, str):
                part = "application/xml", f"<w:{name} {NAMESPACES}>{part}</w:{name}>"
            types += f'<Override PartName="/{name}" ContentType="{part[0]}"/>'
            package.writestr(name, part[1])
        namespace = "http://schemas.openxmlformats.org/package/2006/content-types"
        package.writestr("[Content_Types].xml", f'<Types xmlns="{namespace}">{types}</Types>')
        package.writestr("_rels/.rels", relationships(("document", "officeDocument")))
        package.writestr("_rels/document.rels", relationships(*related))
    return file


@pytest.fixture
def shown(tmp_path):
    return lambda body, **parts: read(word_file(tmp_path / "a.docx", body, **parts))[0].text


def run(text, properties=""):
    content = text if text.startswith("<") else f'<w:t xml:space="preserve">{text}</w:t>'
    return f"<w:r><w:rPr>{properties}</w:rPr>{content}</w:r>"


def paragraph(*runs, properties=""):
    content = "".join(part if part.startswith("<") else run(part) for part in runs)
    return f"<w:p><w:pPr>{properties}</w:pPr>{content}</w:p>"


def setting(name, value):
    return f'<w:{name} w:val="{value}"/>'


def font(name):
    return f'<w:rFonts w:ascii="{name}" w:hAnsi="{name}"/>'


def symbol(name, code):
    return run(f'<w:sym w:font="{name}" w:char="{code}"/>')


def style(name, kind, properties, more=""):
    return (
        f'<w:style w:type="{kind}" w:styleId="{name}">{more}<w:rPr>{properties}</w:rPr></w:style>'
    )


def field(instruction, result=None, form=""):
    def mark(kind, content=""):
        return run(f'<w:fldChar w:fldCharType="{kind}">{content}</w:fldChar>')

    if not instruction.startswith("<"):
        instruction = run(f"<w:instrText>{instruction}</w:instrText>")
    stored = "" if result is None else mark("separate") + run(result)
    return mark("begin", f"<w:ffData>{form}</w:ffData>") + instruction + stored + mark("end")


def legacy_box(state):
    return field("FORMCHECKBOX", form=f"<w:checkBox>{state}</w:checkBox>")


def control(properties, content):
    return f"<w:sdt><w:sdtPr>{properties}</w:sdtPr><w:sdtContent>{content}</w:sdtContent></w:sdt>"


def cell(text):
    return f"<w:tc>{paragraph(text)}</w:tc>"


def picture(centimetres):
    size = centimetres * 360_000
    inline = f'<wp:inline><wp:extent cx="{size}" cy="{size}"/><a:blip/></wp:inline>'
    return run(f"<w:drawing>{inline}</w:drawing>")


UP, DOWN = setting("vertAlign", "superscript"), setting("vertAlign", "subscript")
HIDDEN, PROMPT = "<w:vanish/>", "<w:showingPlcHdr/>"
TICKED = '<w14:checkbox><w14:checked w14:val="1"/></w14:checkbox>'
ENTRIES = setting("listEntry", "links") + setting("listEntry", "rechts")
STYLES = (
    style("Greek", "character", font("Symbol"))
    + style("Unit", "character", "", setting("basedOn", "Greek"))
    + style("Power", "character", UP)
    + style("Aside", "character", HIDDEN)
    + style("Note", "paragraph", HIDDEN)
)
LINES = {
    "symbol element": (["75 ", symbol("Symbol", "F06D"), "g ", symbol("Symbol", "A3")], "75 µg ≤"),
    "symbol run": (["5 ", run("m", font("Symbol")), "g ", run("³", font("Symbol"))], "5 µg ≥"),
    "private character": ([run("\uf06d", font("Symbol")), "g"], "µg"),
    "symbol by style": ([run("m", setting("rStyle", "Unit")), "g"], "µg"),
    "font over style": ([run("mg", setting("rStyle", "Unit") + font("Arial"))], "mg"),
    "unicode symbol font": ([run("mg", font("Segoe UI Symbol"))], "mg"),
    "symbol field": ([field('SYMBOL 109 \\f "Symbol" \\s 10'), "g"], "µg"),
    "wingdings": (
        [symbol("Wingdings", "F0FD"), run("¨oþà", font("Wingdings")), symbol("Wingdings 2", "54")],
        "☒☐☐☑→☒",
    ),
    "icon": ([symbol("Icons", "F095"), " 0123"], "\ufffd 0123"),
    "superscript": (["10", run("-", UP), run("5", setting("rStyle", "Power")), "/l"], "10⁻⁵/l"),
    "other superscript": (["10", run("0", UP), run(",5", UP), " A", run("®", UP)], "10^0,5 A®"),
    "raised": (["10", run("9", setting("position", 8))], "10⁹"),
    "subscript": (["CO", run("2", DOWN), " HbA", run("1c", DOWN)], "CO₂ HbA1c"),
    "formula": (
        [
            "<m:oMath><m:f><m:num><m:r><m:t>1</m:t></m:r></m:num><m:den><m:sSup><m:e><m:r><m:t>"
            "10</m:t></m:r></m:e><m:sup><m:r><m:t>3</m:t></m:r></m:sup></m:sSup></m:den></m:f>"
            "</m:oMath>"
        ],
        "1/10³",
    ),
    "legacy boxes": (
        [
            legacy_box(setting("default", 0) + "<w:checked/>"),
            legacy_box(setting("default", 0)),
            legacy_box(setting("default", 1)),
            legacy_box(setting("default", 1) + setting("checked", 0)),
        ],
        "☒☐☒☐",
    ),
    "control boxes": (
        [control(TICKED, run("☒")), control("<w14:checkbox/>", run("☐")), control(TICKED, "")],
        "☒☐☒",
    ),
    "dropdowns": (
        [
            field("FORMDROPDOWN", form=f"<w:ddList>{setting('result', 1)}{ENTRIES}</w:ddList>"),
            " ",
            field("FORMDROPDOWN", form=f"<w:ddList>{ENTRIES}</w:ddList>"),
            control('<w:dropDownList><w:listItem w:value="b"/></w:dropDownList>', run(" oben")),
        ],
        "rechts links oben",
    ),
    "text field": ([field("FORMTEXT", "Asthma", form="<w:textInput/>")], "Asthma"),
    "nested field": (
        [field(run("<w:instrText>IF </w:instrText>") + field("MERGEFIELD sex", "w"), "Frau")],
        "Frau",
    ),
    "placeholder": (["Allergie:", control(PROMPT, run("Hier klicken"))], "Allergie:"),
    "hidden": (
        [
            "a",
            run("b", HIDDEN),
            run("c", setting("rStyle", "Aside")),
            run("d", setting("vanish", 0)),
        ],
        "ad",
    ),
    "tracked": (
        [
            f"<w:del>{run('<w:delText>5</w:delText>')}</w:del><w:ins>{run('10')}</w:ins>",
            f"<w:moveFrom>{run(' ml')}</w:moveFrom><w:moveTo>{run(' mg')}</w:moveTo>",
            run(" früh", f"<w:rPrChange><w:rPr>{HIDDEN}</w:rPr></w:rPrChange>"),
        ],
        "10 mg früh",
    ),
}


@pytest.mark.parametrize(("runs", "expected"), LINES.values(), ids=LINES)
def test_a_line_reads_as_word_shows_it(shown, runs, expected):
    assert shown(paragraph(*runs), styles=STYLES) == expected


def test_a_file_by_python_docx_gives_its_table_and_letterhead(tmp_path):
    letter = docx.Document()
    letter.sections[0].header.paragraphs[0].text = "Klinik Süd"
    letter.add_paragraph("Herr\tMoos\nhustet.")
    letter.add_paragraph("Asthma", "List Number")
    letter.add_paragraph("Ruhe", "List Bullet")
    first, second = letter.add_table(1, 2).rows[0].cells
    first.text, second.text = "Hb", "12,1"
    letter.save(tmp_path / "a.docx")
    text = "Klinik Süd\n\nHerr\tMoos\nhustet.\n1. Asthma\n• Ruhe\nHb\t12,1"
    assert read(tmp_path) == [Document("a", text)]
    save(tmp_path / "a.txt", "Herr Moos hustet.")
    assert read(tmp_path) == [Document("a", "Herr Moos hustet.")]


def test_the_text_does_not_depend_on_where_word_splits_runs(shown):
    stretches = [
        ("Urin 10", ""),
        ("-12", UP),
        (" je ", ""),
        ("Notiz", HIDDEN),
        ("m", font("Symbol")),
    ]
    draw = random.Random(0)
    for _ in range(20):
        runs = []
        for text, properties in stretches:
            cut = draw.randrange(len(text) + 1)
            runs += [run(text[:cut], properties), run(text[cut:], properties)]
        assert shown(paragraph(*runs)) == "Urin 10⁻¹² je µ"


def test_struck_text_is_left_out_and_counted(shown, caplog):
    assert shown(paragraph(run("5", "<w:strike/>"), run("7", "<w:dstrike/>"), "10 mg")) == "10 mg"
    assert "2 struck-through characters" in caplog.text


def test_hidden_and_deleted_paragraphs_and_rows_leave_nothing(shown):
    rows = f"<w:tr><w:trPr><w:del/></w:trPr>{cell('alt')}</w:tr>"
    rows += f"<w:tr>{cell('Hb')}{control(PROMPT, cell('Wert'))}{cell('g/dl')}</w:tr>"
    body = (
        paragraph("Baustein", properties=setting("pStyle", "Note"))
        + paragraph("Lunge ", properties="<w:rPr><w:del/></w:rPr>")
        + paragraph("frei.")
        + f"<w:tbl>{rows}</w:tbl>"
    )
    assert shown(body, styles=STYLES) == "Lunge frei.\nHb\t\tg/dl"


def test_a_text_box_comes_once_and_does_not_split_its_sentence(shown):
    box = f"<w:txbxContent>{paragraph('Station 4')}</w:txbxContent>"
    forms = f"<mc:Choice><w:drawing>{box}</w:drawing></mc:Choice><mc:Fallback>{box}</mc:Fallback>"
    anchor = run(f"<mc:AlternateContent>{forms}</mc:AlternateContent>")
    assert shown(paragraph("Kein ", anchor, "Fieber.")) == "Kein Fieber.\nStation 4"


def test_only_the_headers_and_notes_in_use_are_read(shown):
    references = (
        '<w:headerReference w:type="default" r:id="header1"/>'
        '<w:headerReference w:type="first" r:id="header2"/>'
        '<w:footerReference w:type="default" r:id="footer"/>'
    )
    parts = {
        "header1": paragraph("Klinik"),
        "header2": paragraph("Deckblatt"),
        "footer": paragraph("Seite ", field("PAGE", "1")),
        "footnotes": f'<w:footnote w:id="3">{paragraph("alt")}</w:footnote>'
        f'<w:footnote w:id="7">{paragraph(" nüchtern")}</w:footnote>',
    }
    body = paragraph("Glukose 10", run('<w:footnoteReference w:id="7"/>', UP))
    expected = "Klinik\n\nGlukose 10[1]\n\n[1] nüchtern\n\nSeite 1"
    assert shown(f"{body}<w:sectPr>{references}</w:sectPr>", **parts) == expected
    with_title_page = shown(f"{body}<w:sectPr>{references}<w:titlePg/></w:sectPr>", **parts)
    assert with_title_page == f"Deckblatt\n\n{expected}"


def test_lists_are_numbered_as_word_counts(shown):
    levels = "".join(
        f'<w:lvl w:ilvl="{depth}">{setting("start", 1)}{setting("numFmt", kind)}'
        f"{setting('lvlText', pattern)}</w:lvl>"
        for depth, (kind, pattern) in enumerate([("decimal", "%1."), ("lowerLetter", "%1%2)")])
    )
    restart = f'<w:lvlOverride w:ilvl="0">{setting("startOverride", 1)}</w:lvlOverride>'
    numbering = (
        f'<w:abstractNum w:abstractNumId="0">{levels}</w:abstractNum>'
        f'<w:num w:numId="1">{setting("abstractNumId", 0)}</w:num>'
        f'<w:num w:numId="2">{setting("abstractNumId", 0)}{restart}</w:num>'
    )
    body = "".join(
        paragraph(
            "x", properties=f"<w:numPr>{setting('ilvl', depth)}{setting('numId', n)}</w:numPr>"
        )
        for n, depth in [(1, 0), (1, 1), (1, 1), (0, 0), (1, 0), (1, 1), (2, 0), (2, 0)]
    )
    assert shown(body, numbering=numbering) == "1. x\n1a) x\n1b) x\nx\n2. x\n2a) x\n1. x\n2. x"
    assert (spell_number(49, "upperRoman"), spell_number(28, "lowerLetter")) == ("XLIX", "bb")


def test_embedded_text_is_read_in_its_place(shown, tmp_path):
    mail = b"Content-Type: text/html; charset=cp1252\nContent-Transfer-Encoding: quoted-printable\n"
    for part in [
        ("text/html", "<html><body><p>Rötung</p></body></html>".encode()),
        ("text/plain", "Rötung".encode("utf-16")),
        ("message/rfc822", mail + b"\n<p>R=F6tung</p>"),
        ("application/xml", word_file(tmp_path / "b.zip", paragraph("Rötung")).read_bytes()),
    ]:
        body = paragraph("Befund") + '<w:altChunk r:id="chunk"/>' + paragraph("Gruß")
        assert shown(body, chunk=part) == "Befund\nRötung\nGruß"


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ('<w:altChunk r:id="chunk"/>', r"the part /chunk \(application/rtf\)"),
        (paragraph(run('<w:object><o:OLEObject ProgID="Excel.Sheet.12"/></w:object>')), "Excel"),
        (paragraph(run("<w:drawing><a:chart/></w:drawing>")), "a chart"),
        (paragraph("75 ", symbol("Labor", "F06D"), "g"), "does not say what its characters are"),
        (paragraph(run('<w:fldChar w:fldCharType="begin"/>'), "Text"), "never ends"),
        (paragraph(picture(1), "Fax 1/1"), "needs OCR"),
        (paragraph(picture(20), "Eingescannt von der Pforte"), "needs OCR"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(shown, body, named):
    with pytest.raises(GeistmedError, match=f"a.docx .*{named}"):
        shown(body, chunk=("application/rtf", rb"{\rtf1 Befund}"))


def test_a_logo_is_no_obstacle(shown):
    logo = run('<w:object><v:imagedata/><o:OLEObject ProgID="PBrush"/></w:object>')
    assert shown(paragraph(logo, picture(3), "Die Wunde heilt gut.")) == "Die Wunde heilt gut."

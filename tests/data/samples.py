"""Small model-written data, and the ways in which people save it."""

import csv
import io

from geistmed.data.formats import ReadSettings
from geistmed.data.reading import read_documents

ROWS = [
    ("Die Patientin klagt über Übelkeit, Schwindel; mehr nicht.", "Innere Medizin"),
    ('Er sagte "ja" zur Hüft-TEP links.', "Chirurgie"),
    ("Der Befund der Lunge\nist unauffällig!", "Innere Medizin"),
    ("Das Röntgenbild zeigt keine Fraktur.", "Chirurgie"),
    ("Wir empfehlen 0,4 mg für vier Wochen.", "NA"),
    ("Frau Öztürk geht's seit dem 12.03.2024 gut.", "007"),
]
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")
LINE_ENDS = ("\n", "\r\n", "\r")


def read(source, task=None, **settings):
    return list(read_documents(source, ReadSettings(**settings), task))


def pairs(source, task="classify", **settings):
    return [(document.text, document.label) for document in read(source, task, **settings)]


def spans(document):
    return [(document.text[span.start : span.end], span.label) for span in document.entities]


def save(file, text, encoding="utf-8"):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(text.encode(encoding))
    return file


def table(rows, separator=",", line_end="\n", **options):
    lines = []
    for row in rows:  # one by one, since the writer quotes only the line ends that it uses itself
        csv.writer(line := io.StringIO(), delimiter=separator, **options).writerow(row)
        lines.append(line.getvalue().removesuffix("\r\n") + line_end)
    return "".join(lines)

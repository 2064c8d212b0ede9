"""Doses, lab values, scores and stages, which look like dates and ids, and must stay.

The lists are model-written.
"""

import re

UNIT = (
    r"(?:[mµμunkd]?[gl]|[cmµμ]m|[mµμ]mol|mmHg|[IU]\.? ?E|I?U|kcal|c?Gy|[MG]Bq|ms|k?Hz|mval|Uhr"
    r"|Tbl|Tab|(?:Milli|Mikro|Kilo)?(?i:gramm|liter|meter)|Einheiten|Kalorien|Tabletten?|Tropfen"
    r"|Punkten?|Kopien|Zellen|Keime|KBE|Schritte|Watt|LK|Lymphknoten|Stanzen|[si]\. ?[cvm]|p\. ?o"
    r"|tgl|täglich)(?![^\W\d])|%|/ ?(?:[µμunmd]?l|mm|min|h|d|Tag)\b|[\d½]-[\d½]-[\d½](?!\d)"
)
_MEASURES = """
    GCS Glasgow NRS NAS VAS Visus MMSE MMST MoCA DemTect Apgar Barthel NIHSS BDI Gleason Karnofsky
    Kraftgrad KG Systolikum Diastolikum Pallästhesie Vibration Vibrationsempfinden RR Blutdruck LK
    Lymphknoten Sentinel Stanzen Stärke Intensität Score Skala Index Titer Thrombos? Leukos? Erys?
    CK LDH GOT GPT AST ALT GGT AP BNP proBNP PSA CEA AFP HCG Ig[AEGM] Dimere? Ferritin Troponin
    Myoglobin Lipase Amylase Triglyceride Viruslast Keimzahl Bilanz Einfuhr Ausfuhr Diurese
"""
_KINDS = "zyten|menge|gewicht|werte?|score|skala|volumen|dosis|zahl|spiegel|verlust|schmerz(?:en)?"
_DRUGS = "pril|sartan|olol|statin|parin|formin|cillin|mycin|codon|idin|dopa|azol|oxacin"
_BEFORE = re.compile(
    rf"(?:\b(?:{'|'.join(_MEASURES.split())})|(?<!Fall)(?i:{_KINDS})|(?P<drug>{_DRUGS})"
    r"|\b[ycrp]{0,3}N[0-3x][a-c]?(?: ?\(?(?:sn|mi)\)?)?)"
    r"(?: (?:re|li|rechts|links|bds|von|bei|mit|auf|ca|aktuell|initial|zuletzt|comp|plus)\b"
    r"\.?){0,3}[ :=(<>]{0,4}\Z"
)
_LOOK_BACK = 50


def is_value(text: str, start: int, end: int) -> bool:
    """Whether the words before a number say that it measures something."""
    if not (found := _BEFORE.search(text, max(start - _LOOK_BACK, 0), start)):
        return False
    # A drug may as well be followed by the date on which it was given.
    return not found["drug"] or bool(re.search(r"(?<!^0)\d(?:00|/\d?[05])\Z", text[start:end]))

"""Which kind of identifier the heading of a user's column announces.

All of a heading must be understood. "Geburtsgewicht" is no date, and "drug_name" no person.
"""

import re
from functools import lru_cache

from geistmed.clinical.deidentification.findings import LABELS
from geistmed.data.view import spelling_key

# The words are spelled as `spelling_key` spells them.
_PERSON = (
    r"pat(ient(in|en)?)?|person|angehorige[rn]?|betreur(in)?|betreuung|bevollmachtigte[rn]?"
    r"|(notfall)?kontakt|(ehe|lebens|ansprech)?partner(in)?|ehe(frau|mann|gatte)|mutter|vater"
    r"|eltern|kind(er|es)?|sohn|tochter|(haus|fach|ober|chef|stations)?(arzt(es)?|arztin)"
    r"|(ein|zu|uber)weiser|behandler|mitarbeiter|relative|contact|guardian|spouse|mother|father"
    r"|doctor|physician|nextofkin"
)
_BESIDES = (
    rf"{_PERSON}|de[rs]|und|von|of|and|privat|dienstlich|gesetzl(iche[rn]?)?|behandelnder?"
    r"|geburts|birth|wohn|heimat|home|work"
)
_KINDS = {
    "NAME_TITLE": "tite?le?",
    "EMAIL": "e?mail(ad+resse?)?",
    "URL": "url|website|homepage",
    "PHONE": "(tel(efon|efax)?|(tele)?phone|fax|handy|mobil(e|funk)?|festnetz|ruf(?=n))+"
    "(nummer|nr|number)?",
    "STREET": "(str|street|ad+resse?|anschrift|hausnummer|hausnr)(hausnummer|hausnr|nr)?",
    "ZIP": "plz|postleitzahl|(zip|postal|post)code|zip",
    "CITY": "(plz)?(ort|stadt|gemeinde|city|town|place)",
    "COUNTRY": "land|country",
    "HOSPITAL": "hospital|spital|klinik(um)?|krankenhaus|praxis",
    "ORGANIZATION": "organi[sz]ation|arbeitgeber|firma|employer|(kranken)?(kasse|versicherung)"
    "|kostentrager|insurance|(pflege)?heim|schule",
    "PROFESSION": "profession|beruf|occupation",
    "DATE": r"\w*(datum|date)|dob|geb(oren)?(am|dat)?|geburt(stag|sjahr)?|birthday|todestag"
    "|aufnahme|entlassung",
    "ID": r"\w*(nummer|nr|number)|iban|mrn|ssn|kennzeichen",
    "NAME": "((vor|nach|zu|familien|madchen|ruf|first|last|sur|given|family|full|middle|maiden)?"
    f"namen?)+|{_PERSON}",
}
# "Fall-ID", "FallID" and "case_id" are ids, and "Opioid" is none.
_ID = re.compile(r"(?i:(\b|_|^p|pat|fall|patient(en)?)id)$|[a-z]I[Dd]$")


@lru_cache(maxsize=1024)
def label_of_heading(heading: str) -> str | None:
    """Returns the label of a column's values. A heading can state it, as "NAME: Nachbar" does."""
    if (stated := heading.partition(":")[0].strip()) in LABELS:
        return stated
    letters = spelling_key(re.sub(r"\d", "", heading))
    if _ID.search(heading.strip()):
        return "ID"
    for label, kind in _KINDS.items():
        if re.fullmatch(rf"({_BESIDES})*({kind})({_BESIDES})*", letters):
            return label
    return None

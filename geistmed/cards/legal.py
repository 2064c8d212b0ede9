"""The licence and notice files that must travel with a model, and with all made from it."""

import hashlib
import re
from pathlib import Path

STEMS = ("LICENSE", "LICENCE", "NOTICE", "COPYING", "COPYRIGHT", "USE_POLICY", "THIRD_PARTY")
# Such as LICENSE, license.txt and LICENSE-APACHE-2.0. Data and code have other endings.
NAME = re.compile(rf"({'|'.join(STEMS)})S?([-_][\w-]+(\.\d+)?)?(\.(txt|md|rst|pdf))?", re.I)
HUB_PATTERNS = [f"{form}*" for stem in STEMS for form in (stem, stem.title(), stem.lower())]


def legal_files(folder: Path) -> list[str]:
    """Name the licence and notice files in a model's folder."""
    files = (file for file in folder.glob("*") if NAME.fullmatch(file.name) and file.is_file())
    return sorted(file.name for file in files)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]

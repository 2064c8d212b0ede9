"""README.md, which both geistmed and the user write in.

A closing comment holds a digest of every line and metadata entry that geistmed wrote. Whatever
differs from those is the user's, wherever it stands, and outlasts the next writing.
"""

import hashlib
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import CardData, RepoCard

from geistmed.errors import GeistmedError

log = logging.getLogger(__name__)

FILE_NAME = "README.md"
MARK = "<!-- Keep this comment: by it, geistmed tells its own lines from yours. v1 {} / {} -->"
MARKED = re.compile(r"\n*" + MARK.format("([0-9a-f ]*)", "([0-9a-f ]*)"))


def _digest(value: object) -> str:
    text = value if isinstance(value, str) else yaml.safe_dump(value)
    return hashlib.sha256(text.encode()).hexdigest()[:6]


@dataclass(frozen=True)
class Readme:
    metadata: dict[str, Any] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    written_entries: list[str] = field(default_factory=list)  # digests
    written_lines: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, folder: Path) -> "Readme":
        file = folder / FILE_NAME
        if not file.exists():
            return cls()
        try:
            body, metadata = file.read_text("utf-8-sig"), {}
            if body.lstrip().startswith("---"):
                card = RepoCard(body)
                body, metadata = card.text, card.data.to_dict()
        except UnicodeDecodeError:
            raise GeistmedError(f"{file} must be saved as UTF-8.") from None
        except (ValueError, TypeError, yaml.YAMLError) as error:
            reason = " ".join(str(error).split())
            raise GeistmedError(f"The metadata at the top of {file} is invalid: {reason}") from None
        mark = MARKED.search(body)
        entries, lines = mark.groups() if mark else ("", "")
        body = MARKED.sub("", body).strip("\n")
        return cls(metadata, body.split("\n") if body else [], entries.split(), lines.split())

    def rewritten(self, metadata: dict[str, Any], body: str, overrule: Sequence[str] = ()) -> str:
        """The new file, with the user's changes to all but the metadata keys in `overrule`."""
        entries = {key: _digest({key: value}) for key, value in metadata.items()}
        own = {
            key: value
            for key, value in self.metadata.items()
            if key not in overrule and _digest({key: value}) not in self.written_entries
        }
        deleted = {key for key in entries if entries[key] in self.written_entries}
        deleted -= {*self.metadata, *overrule}
        merged = {key: value for key, value in metadata.items() if key not in deleted} | own

        lines = body.strip("\n").split("\n")
        if self.written_lines:
            kept = _merge(self.written_lines, self.lines, lines)
        else:
            kept = [*self.lines, "", *lines] if self.lines else lines
        mark = MARK.format(" ".join(entries.values()), " ".join(map(_digest, lines)))
        return "\n".join(["---", CardData(**merged).to_yaml(), "---", "", *kept, "", mark, ""])


def _changes(base: list[str], lines: list[str]) -> tuple[dict[int, str], dict[int, list[str]]]:
    """By their place in `base`: the lines that are still there, and the new ones before it."""
    kept: dict[int, str] = {}
    added = {}
    matcher = SequenceMatcher(None, base, list(map(_digest, lines)), autojunk=False)
    for kind, start, stop, first, last in matcher.get_opcodes():
        if kind == "equal":
            kept.update(zip(range(start, stop), lines[first:last], strict=True))
        else:
            added[start] = lines[first:last]
    return kept, added


def _merge(base: list[str], edited: list[str], new: list[str]) -> list[str]:
    """Apply both sides' changes. Where both changed one line, both versions stay."""
    user_kept, user_added = _changes(base, edited)
    our_kept, our_added = _changes(base, new)
    merged = []
    for place in range(len(base) + 1):
        theirs, ours = user_added.get(place, []), our_added.get(place, [])
        merged += theirs if theirs == ours else theirs + ours
        if place in user_kept and place in our_kept:
            merged.append(our_kept[place])
        elif ours and ours != theirs and place not in {*user_kept, *our_kept, len(base)}:
            log.warning(
                "%s gets a new version of a line that you had changed. Check it: %s",
                FILE_NAME,
                ours[0],
            )
    return merged

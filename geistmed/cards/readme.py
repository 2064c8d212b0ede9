"""README.md, which both geistmed and the user write in.

A closing comment holds a digest of every line and metadata entry that geistmed wrote. All others
are the user's, and outlast the next writing: above the card if they stood there, and else below.
"""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import huggingface_hub  # whose names load on their first use, which takes a third of a second
import yaml

from geistmed.errors import GeistmedError

FILE_NAME = "README.md"
MARK = "<!-- Keep this comment: by it, geistmed tells its own lines from yours. v1 {} / {} -->"
MARKED = re.compile(MARK.format("([0-9a-f ]*)", "([0-9a-f ]*)"))
# A line that says nothing by itself: a fence, a table's rule, or the tag of a folded part.
FRAME = re.compile(r"```\w*|\W*|</?details>")


def _digest(value: object) -> str:
    text = value if isinstance(value, str) else yaml.safe_dump(value)
    return hashlib.sha256(text.encode()).hexdigest()[:6]


@dataclass(frozen=True)
class Readme:
    """A card as it is stored, with the digests of what geistmed wrote into it."""

    metadata: dict[str, Any] = field(default_factory=dict)
    body: str = ""
    after: str = ""  # what follows the closing comment
    written_entries: list[str] = field(default_factory=list)  # digests
    written_lines: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, folder: Path) -> "Readme":
        """Read the card in a folder. Where there is none, the result is empty."""
        file = folder / FILE_NAME
        if not file.exists():
            return cls()
        try:
            body, metadata = file.read_text("utf-8-sig"), {}
            if body.lstrip().startswith("---"):
                card = huggingface_hub.RepoCard(body)
                body, metadata = card.text, card.data.to_dict()
        except UnicodeDecodeError:
            raise GeistmedError(f"{file} must be saved as UTF-8.") from None
        except (ValueError, TypeError, yaml.YAMLError) as error:
            reason = " ".join(str(error).split())
            raise GeistmedError(f"The metadata at the top of {file} is invalid: {reason}") from None
        body, entries, lines, after = [*MARKED.split(body, maxsplit=1), "", "", ""][:4]
        return cls(metadata, body.strip("\n"), after.strip("\n"), entries.split(), lines.split())

    def rewritten(self, metadata: dict[str, Any], body: str, overrule: Sequence[str] = ()) -> str:
        """Return the new file, with the user's changes to all but the keys in `overrule`."""
        entries = {key: _digest({key: value}) for key, value in metadata.items()}
        users_entries = {
            key: value
            for key, value in self.metadata.items()
            if key not in overrule and _digest({key: value}) not in self.written_entries
        }
        above, below = self._users_paragraphs()
        body = body.strip("\n")
        mark = MARK.format(" ".join(entries.values()), " ".join(map(_digest, body.split("\n"))))
        top = f"---\n{huggingface_hub.CardData(**metadata | users_entries).to_yaml()}\n---"
        return "\n\n".join([top, *above, body, mark, *below]) + "\n"

    def _users_paragraphs(self) -> tuple[list[str], list[str]]:
        """Return the user's paragraphs above geistmed's first line, and all the later ones."""
        written, above, below = set(self.written_lines), list[str](), list[str]()
        destination = above
        for paragraph in filter(None, self.body.split("\n\n")):
            lines = paragraph.split("\n")
            ours = [line for line in lines if _digest(line) in written]
            if len(ours) < len(lines) or _is_users_closing_tag(paragraph, destination):
                # The user's code or table needs its frame, even if that is just like one of ours.
                kept = [line for line in lines if line not in ours or FRAME.fullmatch(line)]
                destination.append("\n".join(kept))
            if any(not FRAME.fullmatch(line) for line in ours):
                destination = below
        return above, [*below, *filter(None, [self.after])]


def _is_users_closing_tag(paragraph: str, users_paragraphs: list[str]) -> bool:
    """Say whether a `</details>`, which looks like ours, closes a part that the user folded."""
    text = "\n".join(users_paragraphs)
    return paragraph == "</details>" and text.count("<details") > text.count("</details>")

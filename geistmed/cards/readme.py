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

import yaml
from huggingface_hub import CardData, RepoCard

from geistmed.errors import GeistmedError

FILE_NAME = "README.md"
MARK = "<!-- Keep this comment: by it, geistmed tells its own lines from yours. v1 {} / {} -->"
MARKED = re.compile(MARK.format("([0-9a-f ]*)", "([0-9a-f ]*)"))
FRAME = re.compile(r"```\w*|\W*")


def _digest(value: object) -> str:
    text = value if isinstance(value, str) else yaml.safe_dump(value)
    return hashlib.sha256(text.encode()).hexdigest()[:6]


@dataclass(frozen=True)
class Readme:
    metadata: dict[str, Any] = field(default_factory=dict)
    body: str = ""
    after: str = ""  # what follows the closing comment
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
        body, entries, lines, after = [*MARKED.split(body, maxsplit=1), "", "", ""][:4]
        return cls(metadata, body.strip("\n"), after.strip("\n"), entries.split(), lines.split())

    def rewritten(self, metadata: dict[str, Any], body: str, overrule: Sequence[str] = ()) -> str:
        """The new file, with the user's changes to all but the metadata keys in `overrule`."""
        entries = {key: _digest({key: value}) for key, value in metadata.items()}
        own = {
            key: value
            for key, value in self.metadata.items()
            if key not in overrule and _digest({key: value}) not in self.written_entries
        }
        above, below = self._own_paragraphs()
        body = body.strip("\n")
        mark = MARK.format(" ".join(entries.values()), " ".join(map(_digest, body.split("\n"))))
        top = f"---\n{CardData(**metadata | own).to_yaml()}\n---"
        return "\n\n".join([top, *above, body, mark, *below]) + "\n"

    def _own_paragraphs(self) -> tuple[list[str], list[str]]:
        written, above, below = set(self.written_lines), list[str](), list[str]()
        own = above
        for paragraph in filter(None, self.body.split("\n\n")):
            lines = paragraph.split("\n")
            ours = [line for line in lines if _digest(line) in written]
            if len(ours) < len(lines):
                # A fence or a table's rule may be just like one of ours, and is needed.
                own.append("\n".join(x for x in lines if x not in ours or FRAME.fullmatch(x)))
            if any(not FRAME.fullmatch(line) for line in ours):
                own = below
        return above, [*below, *filter(None, [self.after])]

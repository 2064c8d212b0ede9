"""The page of `--report`: the record of a run, and the letters with their findings."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import fields
from datetime import datetime
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from geistmed.clinical.deidentification.anonymizer import Anonymized
from geistmed.clinical.deidentification.detector import Detector
from geistmed.clinical.deidentification.findings import Finding
from geistmed.clinical.deidentification.review import Leaks
from geistmed.clinical.deidentification.settings import AnonymizeSettings
from geistmed.data.document import Entity
from geistmed.data.locations import describe, source_files
from geistmed.hub.parts import file_digest
from geistmed.inference.evaluation.report.frame import claim_report, passage, write_page
from geistmed.outputs import PathLike

# A browser is slow with more, and nobody reads more.
MOST_LETTERS, MOST_CHARACTERS = 1000, 5_000_000
MOST_OF_A_TEXT = 200_000  # characters


class Report:
    """The page of a run. It keeps the first letters, since the counts above them are known last."""

    def __init__(self, file: PathLike, inputs: Iterable[Path], settings: AnonymizeSettings) -> None:
        self._file, self._settings = claim_report(file, inputs), settings
        self._letters, self._characters = list[dict[str, object]](), 0
        self._documents, self._doubts = 0, Counter[str]()

    def add(self, anonymized: Anonymized) -> None:
        self._documents += 1
        self._doubts.update(doubt.label for doubts in anonymized.doubts for doubt in doubts)
        if len(self._letters) < MOST_LETTERS and self._characters < MOST_CHARACTERS:
            self._letters.append(_letter(anonymized))
            self._characters += sum(len(t[:MOST_OF_A_TEXT]) for t in anonymized.original.texts)

    def write(
        self,
        detector: Detector,
        model_checksum: str | None,
        replaced: dict[str, int],
        skipped: int,
        leaks: Leaks | None,
    ) -> None:
        settings = self._settings
        facts = {
            "Data": describe(settings.corpus),
            "Documents": f"{self._documents:,}" + f", and {skipped:,} skipped" * bool(skipped),
            "Finished": f"{datetime.now().astimezone():%Y-%m-%d %H:%M %z}",
            "geistmed": version("geistmed"),
            "Model": "none",
        }
        if detector.model and model_checksum:
            facts["Model"] = str(settings.model or Path(detector.model).name)
            facts["Model's checksum"] = model_checksum
        write_page(
            self._file,
            files(__package__).joinpath("report.html.jinja").read_text("utf-8"),
            private=True,
            facts=facts,
            options=_options(settings, detector.min_probability),
            counts=[
                (label, replaced.get(label, 0), self._doubts[label])
                for label in replaced | self._doubts
            ],
            leaks=leaks,
            most=MOST_LETTERS,
            letters=self._letters,
            documents=self._documents,
        )


def _options(settings: AnonymizeSettings, min_probability: float | None) -> dict[str, str]:
    """Return the options that were given, and the defaults that decide the result."""
    options = {"replace": settings.replace}
    if min_probability:
        options["min_probability"] = str(min_probability)
    for field in fields(settings):
        name, value = field.name, getattr(settings, field.name)
        if value is None or name in ("corpus", "model", "report", "workers"):
            continue
        if name in ("known", "always", "never", "gold"):  # A list decides as much as the model.
            checksums = (f", SHA-256 {file_digest(file)[:16]}" for file in source_files(value))
            options[name] = describe(value) + "".join(checksums)
        elif value != field.default:
            is_several = isinstance(value, list | tuple)
            options[name] = (
                ", ".join(value) if is_several else "yes" if value is True else str(value)
            )
    return {f"--{name.replace('_', '-')}": value for name, value in options.items()}


def _letter(anonymized: Anonymized) -> dict[str, object]:
    texts, passages = anonymized.original.texts, []
    for text, findings, replacements, doubts in zip(
        texts, anonymized.findings, anonymized.replacements, anonymized.doubts, strict=True
    ):
        kinds = dict.fromkeys(map(_tagged, findings, replacements), "replaced")
        kinds |= {_tagged(doubt, f"{doubt.label}?"): "doubt" for doubt in doubts}
        passages.append(passage(text, 0, min(len(text), MOST_OF_A_TEXT), kinds))
    return {
        "id": anonymized.result.id,
        "original_id": anonymized.original.id,
        "replaced": sum(map(len, anonymized.findings)),
        "doubted": sum(map(len, anonymized.doubts)),
        "passages": passages,
        "unshown": sum(len(text[MOST_OF_A_TEXT:]) for text in texts),
    }


def _tagged(finding: Finding, tag: str) -> Entity:
    score = "" if finding.score is None else f" ({finding.score:.2f})"
    return Entity(finding.start, finding.end, tag + score)

"""The commands for clinical jobs."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

import geistmed
from geistmed.cli.command import LABELS, PATIENTS, Panel, Values
from geistmed.cli.inference import show_document, show_skipped
from geistmed.cli.output import say, table
from geistmed.errors import count_of

JOBS = Panel("Clinical jobs")


@JOBS.command("demo")
def demo(settings: geistmed.DemoSettings) -> object:
    """De-identify a letter with the ready model, and show its tables."""
    result = geistmed.run_demo(settings)
    say("The identifiers in a model-written letter that the model has not seen:\n")
    show_document(result.letter)
    say("The same letter with made-up values in their place:\n")
    say(result.anonymized)
    say("Its tables for a study:")
    for name, rows in result.tables.items():
        if rows:
            table((name, *list(rows[0])[1:]), [list(row.values()) for row in rows])
    is_own = settings.out or settings.source != geistmed.DemoSettings.source
    option = f" --model {result.out}" if is_own else ""
    say("For your own letters, run:")
    say(f"geistmed corpus anonymize LETTERS --out anonymized.jsonl{option}")
    say("geistmed extract LETTERS --out study.xlsx")
    return vars(result) | {"letter": result.letter.to_dict()}


@JOBS.command("corpus anonymize CORPUS...")
def anonymize(settings: geistmed.AnonymizeSettings) -> object:
    """Replace names, dates and other identifiers. This guarantees nothing.

    It will miss some, and a text can identify a person without any of them.
    Have people check the result, and treat it as patient data until they have.
    """
    result = geistmed.anonymize(settings)
    say(f"Wrote {count_of(result.documents, 'document')} to {result.out}.")
    if result.columns:
        say(f"Their other columns are in {result.columns}.")
    show_skipped(result.skipped)
    table(("replaced", "count"), result.replaced.items())
    if result.review:
        say(f"Listed them in {result.review}, which holds the identifiers.")
    if settings.found:
        say(f"Marked them in {settings.found}, which holds the originals.")
    if settings.report:
        say(f"Wrote the report {settings.report}, which holds the originals.")
    if result.gold:
        _show_leaks(result.gold)
    say("This guarantees nothing: have people check the result.")
    return result


def _show_leaks(leaks: Any) -> None:
    for title, rows in (("kind", leaks.by_kind), ("gold document", leaks.by_document)):
        table(
            (title, "spans", "stayed, whole or in part", "characters that stayed"),
            (
                (name, counts.spans, counts.spans_stayed, f"{counts.share_stayed:.1%}")
                for name, counts in rows.items()
            ),
        )
    if leaks.stayed:
        header = ("gold document", "offset", "kind", "marked", "what stayed", "direct identifier")
        spans = (
            (span.document, span.start, span.label, span.text, span.stayed, "yes" * span.is_direct)
            for span in leaks.stayed
        )
        table(header, spans)
    say(leaks.summary())


@JOBS.command("extract DATA... --out", without=(*LABELS, "max_length", "truncate"))
def extract(settings: geistmed.ExtractSettings) -> object:
    """Make a study's tables of diagnoses, drugs and measurements from letters or reports."""
    result = geistmed.extract(settings)
    table(("table", "rows"), result.rows.items())
    say(f"Wrote the tables of {count_of(result.documents, 'letter')} to {result.out}.")
    show_skipped(result.skipped)
    return result


def _gather_terminologies(values: Values) -> None:
    """Take `--terminology A=a.csv B=b.csv` as two pairs. The parser takes the second for data."""
    pairs = [name for name in values["data"][1:] if "=" in name and not os.path.exists(name)]
    values["data"] = [name for name in values["data"] if name not in pairs]
    values["terminology"] += pairs


@JOBS.command("link DATA...", without=PATIENTS, before=_gather_terminologies)
def link(settings: geistmed.LinkSettings) -> object:
    """Give each span a code from your own terminology, such as ICD-10-GM or ATC."""
    result = geistmed.link(settings)
    counts = (result.linked, result.kept, result.ambiguous, result.unmatched)
    table(
        ("label", "given a code", "had a code", "several are equally near", "none is sure"),
        [(label, *(count[label] for count in counts)) for label in result.linked],
    )
    say(f"Wrote {count_of(result.documents, 'document')} to {result.out}.")
    return result


@JOBS.command("build NAME", without=PATIENTS)
def build(settings: geistmed.BuildSettings) -> object:
    """Train a ready model anew, to add your own letters or to start from another encoder."""
    result = geistmed.build(settings)
    say(f"Built the {settings.name} model from {result.letters:,} letters. It is in {result.out}.")
    return result


@dataclass(frozen=True)
class LettersSettings:
    """Which letters `letters` writes, and where.

    Attributes:
        out: The file or folder to write.
        layer: `deid` for identifiers, or `findings` for drugs and diagnoses.
    """

    out: str | os.PathLike[str]
    layer: str = "deid"


@JOBS.command("letters")
def letters(settings: LettersSettings, writing: geistmed.WriteSettings) -> object:
    """Write the labelled letters that come with geistmed. They are model-written."""
    from geistmed.claims import claiming
    from geistmed.data.writing import Output

    documents = geistmed.example_letters(settings.layer)
    with claiming():
        count = Output(settings.out, writing, ()).write(documents)
    say(f"Wrote {count:,} model-written and model-labelled letters to {settings.out}.")
    return {"out": settings.out, "documents": count}

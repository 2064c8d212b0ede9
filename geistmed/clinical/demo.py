"""`geistmed demo`: de-identify a letter with the ready model, and make its tables."""

from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path

from geistmed.clinical.deidentification.anonymizer import Anonymizer
from geistmed.clinical.extraction.extract import Extractor, ExtractSettings
from geistmed.clinical.ready_models.build import SOURCE, BuildSettings, build, ready_model
from geistmed.data.document import Document, Entity
from geistmed.outputs import PathLike

SHOWN = {
    "diagnoses": ["text", "status"],
    "medication": ["text", "status", "dose", "frequency"],
    "measurements": ["text", "value"],
}


@dataclass(frozen=True)
class DemoSettings:
    """Where the demo's model comes from, and where it is kept.

        DemoSettings(out="deid-model")

    Attributes:
        source: Another encoder from which to build the model that finds identifiers.
        out: A folder in which to build that model anew. By default it is kept in the cache, where
            `corpus anonymize` finds it.
        device: auto, cpu, cuda or mps.
        overwrite: Replace the model that `--out` holds.
    """

    source: PathLike = SOURCE
    out: PathLike | None = None
    device: str = "auto"
    overwrite: bool = False


@dataclass(frozen=True)
class DemoResult:
    """What the demo made.

        print(result.anonymized)

    Attributes:
        out: The model's folder.
        letter: A letter that the model has not seen, with the identifiers that were found.
        anonymized: Its text with made-up values in their place.
        tables: The rows that `extract` makes of it, by table.
    """

    out: Path
    letter: Document
    anonymized: str
    tables: dict[str, list[dict[str, str]]]


def run_demo(settings: DemoSettings) -> DemoResult:
    """Try the ready models on a letter. With the default settings, it trains nothing.

        print(run_demo(DemoSettings()).anonymized)

    Args:
        settings: The encoder, and where the model is kept.
    """
    if settings.out is None:
        model = ready_model("deid", settings.source, settings.device)
    else:
        building = BuildSettings("deid", settings.out, settings.source, device=settings.device)
        model = build(replace(building, overwrite=settings.overwrite)).out
    letter = Document("demo", files(__package__).joinpath("demo_letter.txt").read_text("utf-8"))
    [anonymized] = Anonymizer(model, replace="surrogates", device=settings.device).run([letter])
    entities = tuple(Entity(span.start, span.end, span.label) for span in anonymized.findings[0])
    [found] = Extractor(ExtractSettings([letter], device=settings.device)).stream([letter])
    tables = {
        name: [{column: row[column] for column in columns} for row in found.rows[name]]
        for name, columns in SHOWN.items()
    }
    return DemoResult(model, replace(letter, entities=entities), anonymized.result.text, tables)

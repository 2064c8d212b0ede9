"""`geistmed demo`: build the model that finds identifiers, and de-identify a letter with it."""

from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path

from geistmed.clinical.deidentification.anonymizer import Anonymizer
from geistmed.clinical.ready_models.build import SOURCE, BuildSettings, build, ready_model
from geistmed.data.document import Document, Entity
from geistmed.outputs import PathLike


@dataclass(frozen=True)
class DemoSettings:
    """Where the demo's model comes from, and where it is kept.

        DemoSettings(out="deid-model")

    Attributes:
        source: The encoder to start from.
        out: The folder for the model. Without one, the model is kept in the user's cache, where
            `corpus anonymize` finds it.
        device: "auto", "cpu", "cuda" or "mps".
        overwrite: Replace the model that `out` holds.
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
    """

    out: Path
    letter: Document
    anonymized: str


def run_demo(settings: DemoSettings) -> DemoResult:
    """Builds the model that finds identifiers, unless the cache has it, and tries it on a letter.

        print(run_demo(DemoSettings()).anonymized)

    Args:
        settings: The encoder, and where the model is kept.
    """
    if settings.out is None:
        model = ready_model("deid", settings.source, settings.device)
    else:
        building = BuildSettings("deid", settings.out, settings.source, device=settings.device)
        model = build(replace(building, overwrite=settings.overwrite)).out
    letter = Document(
        "demo", files("geistmed.clinical.demo").joinpath("letter.txt").read_text("utf-8")
    )
    [anonymized] = Anonymizer(model, replace="surrogates", device=settings.device).run([letter])
    entities = tuple(Entity(span.start, span.end, span.label) for span in anonymized.findings[0])
    return DemoResult(model, replace(letter, entities=entities), anonymized.result.text)

"""One lookup for built-in and installed sources, architectures, tasks and formats."""

import logging
import sys
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pkgutil import resolve_name
from typing import Any

from geistmed.errors import GeistmedError

log = logging.getLogger(__name__)

# A table rather than entry points of our own, so that a bare checkout works too.
BUILT_IN = {
    "sources": {
        "bert": "geistmed.conversions.sources:BERT",
        "roberta": "geistmed.conversions.sources:ROBERTA",
        "xlm-roberta": "geistmed.conversions.sources:XLM_ROBERTA",
        "camembert": "geistmed.conversions.sources:CAMEMBERT",
        "longformer": "geistmed.conversions.long_sources:STOCK_LONGFORMER",
        "nystromformer": "geistmed.conversions.long_sources:STOCK_NYSTROMFORMER",
    },
    "architectures": {
        "farsight": "geistmed.modeling.farsight:GeistmedFarsightConfig",
        "longformer": "geistmed.modeling.longformer:GeistmedLongformerConfig",
        "nystromformer": "geistmed.modeling.nystromformer:GeistmedNystromformerConfig",
    },
    "tasks": {
        "ner": "geistmed.tasks.ner:NER",
        "classify": "geistmed.tasks.classify:CLASSIFY",
        "multilabel": "geistmed.tasks.multilabel:MULTILABEL",
        "nli": "geistmed.tasks.classify:NLI",
        "coding": "geistmed.tasks.coding:CODING",
        "spans": "geistmed.tasks.spans:SPANS",
        "relations": "geistmed.tasks.relations:RELATIONS",
    },
    # A file goes to the first format that recognises it.
    "formats": {
        "study": "geistmed.data.readers.study:STUDY",
        "excel": "geistmed.data.readers.excel:EXCEL",
        "parquet": "geistmed.data.readers.arrow:PARQUET",
        "arrow": "geistmed.data.readers.arrow:ARROW",
        "docx": "geistmed.data.readers.letters:DOCX",
        "pdf": "geistmed.data.readers.letters:PDF",
        "brat": "geistmed.data.readers.brat:BRAT",
        "cas": "geistmed.data.readers.cas:CAS",
        "fhir": "geistmed.data.readers.fhir:FHIR",
        "label-studio": "geistmed.data.readers.label_studio:LABEL_STUDIO",
        "jsonl": "geistmed.data.readers.jsonl:JSONL",
        "conllu": "geistmed.data.readers.conllu:CONLLU",
        "germeval2014": "geistmed.data.readers.conll:GERMEVAL2014",
        "conll": "geistmed.data.readers.conll:CONLL",
        "csv": "geistmed.data.readers.delimited:CSV",
        "tsv": "geistmed.data.readers.delimited:TSV",
        "text": "geistmed.data.readers.text:TEXT",
        "lines": "geistmed.data.readers.text:LINES",
        "blocks": "geistmed.data.readers.text:BLOCKS",
    },
}
BASES = {
    "sources": "geistmed.conversions.sources:Source",
    "architectures": "geistmed.modeling.configuration:LongConfig",
    "tasks": "geistmed.tasks.task:Task",
    "formats": "geistmed.data.formats:Format",
}


@cache
def find(group: str) -> dict[str, list[EntryPoint]]:
    """Return every name in a group, with all that claim it. Nothing is imported."""
    full = f"geistmed.{group}"
    found = {name: [EntryPoint(name, value, full)] for name, value in BUILT_IN[group].items()}
    for entry in entry_points(group=full):
        found.setdefault(entry.name, []).append(entry)
    return found


def origin(entry: EntryPoint) -> str:
    return f"{entry.dist.name} {entry.dist.version}" if entry.dist else "built in"


def model_classes(config_class: type) -> dict[str, type]:
    """Return an architecture's models by their Auto class. They stand beside its config."""
    from geistmed.modeling.configuration import AUTO_CLASSES

    module, family = sys.modules[config_class.__module__], config_class.__name__
    family = family.removesuffix("Config")
    return {auto: getattr(module, family + ending) for auto, ending in AUTO_CLASSES.items()}


def _checked(group: str, plugin: Any) -> Any:
    base, is_class = resolve_name(BASES[group]), group == "architectures"
    if not (issubclass if is_class else isinstance)(plugin, base):
        raise TypeError(f"it is no {base.__name__}")
    if is_class:
        model_classes(plugin)
    return plugin


def load(group: str, name: str) -> Any:
    kind, found = group.removesuffix("s"), find(group)
    if name not in found:
        raise GeistmedError(f"There is no {kind} '{name}'. Choose one of: {', '.join(found)}.")
    entry, *rivals = found[name]
    if rivals:
        origins = " and ".join(map(origin, found[name]))
        raise GeistmedError(f"The {kind} '{name}' is defined twice ({origins}). Uninstall one.")
    try:
        return _checked(group, entry.load())
    except Exception as error:
        raise GeistmedError(
            f"The {kind} plugin '{name}' ({origin(entry)}) is broken: {error!r}"
        ) from error


@cache
def load_all(group: str) -> dict[str, Any]:
    """Return every plugin of a group that works. The others are named in a warning."""
    loaded = {}
    for name in find(group):
        try:
            loaded[name] = load(group, name)
        except GeistmedError as error:
            log.warning("%s", error)
    return loaded

"""A folder of UIMA CAS JSON files, which INCEpTION imports."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from geistmed.data.document import Document
from geistmed.data.formats import Writer, WriteSettings
from geistmed.data.writers.file_names import placed
from geistmed.errors import GeistmedError

log = logging.getLogger(__name__)

METADATA = "de.tudarmstadt.ukp.dkpro.core.api.metadata.type.DocumentMetaData"
NAMED_ENTITY = "de.tudarmstadt.ukp.dkpro.core.api.ner.type.NamedEntity"
CUSTOM = "webanno.custom."  # where INCEpTION keeps a project's own layers
_TAKEN = ("begin", "end", "sofa", "self", "type", "xmiID")


def _layer(given: str | None) -> tuple[str, str]:
    if given is None:
        return NAMED_ENTITY, "value"
    if not re.fullmatch(r"[A-Za-z]\w*(\.[A-Za-z]\w*)+", given):
        raise GeistmedError(f"--cas-layer takes LAYER.FEATURE, such as PHI.kind, not '{given}'.")
    layer, _, feature = given.rpartition(".")
    return layer if "." in layer else CUSTOM + layer, feature


def _feature(name: str, label: str) -> str:
    is_fit = re.fullmatch(r"[^\W\d_]\w*", name) and name not in (*_TAKEN, label)
    return name if is_fit else "x_" + re.sub(r"\W", "_", name)


def _cas(document: Document, layer_name: str, label: str) -> Any:
    import cassis

    types = cassis.TypeSystem()
    about = types.create_type(METADATA, "uima.tcas.DocumentAnnotation")
    types.create_feature(about, "documentTitle", "uima.cas.String")
    layer = types.create_type(layer_name)
    types.create_feature(layer, label, "uima.cas.String")
    entities = document.entities or ()
    given = [item for entity in entities for item in entity.attributes.items()]
    strings = {name for name, value in given if isinstance(value, str)}
    for name in dict(given):
        kind = "uima.cas.String" if name in strings else "uima.cas.Boolean"
        types.create_feature(layer, _feature(name, label), kind)

    cas = cassis.Cas(types)
    cas.sofa_string, cas.sofa_mime = document.text, "text"
    cas.add(
        about(begin=0, end=len(document.text), documentTitle=f"{document.id}.txt", language="de")
    )
    for entity in entities:
        features = {
            _feature(name, label): str(value).lower()
            if name in strings and isinstance(value, bool)
            else value
            for name, value in entity.attributes.items()
        }
        features[label + "_" * (label in _TAKEN)] = entity.label  # as cassis renames it
        cas.add(layer(begin=entity.start, end=entity.end, **features))
    return cas


def _write(documents: Iterable[Document], folder: Path, settings: WriteSettings) -> None:
    layer, label = _layer(settings.cas_layer)
    renamed = set[str]()
    for document, file in placed(documents, folder, ".json"):
        file.write_bytes(_cas(document, layer, label).to_json().encode())
        names = (name for entity in document.entities or () for name in entity.attributes)
        renamed.update(name for name in names if _feature(name, label) != name)
    for name in sorted(renamed):
        log.warning("The attribute '%s' is the feature %s.", name, _feature(name, label))


WRITER = Writer(write=_write, folder=True, holds=frozenset({"entities", "attributes"}))

"""Writes a folder of UIMA CAS JSON files, which INCEpTION imports."""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from geistmed.data.document import Document
from geistmed.data.writers.interface import Writer, WriteSettings
from geistmed.data.writers.names import FILE_NAME, Spelling, with_files
from geistmed.errors import GeistmedError
from geistmed.spool import spooled

log = logging.getLogger(__name__)

METADATA = "de.tudarmstadt.ukp.dkpro.core.api.metadata.type.DocumentMetaData"
NAMED_ENTITY = "de.tudarmstadt.ukp.dkpro.core.api.ner.type.NamedEntity"
CUSTOM = "webanno.custom."  # where INCEpTION keeps a project's own layers
STRING, BOOLEAN = "uima.cas.String", "uima.cas.Boolean"
HEAD, TAIL = "Governor", "Dependent"  # INCEpTION's names for the ends of a relation
# The features that a reader takes for a span's label and for its code, the likeliest first.
LABEL_FEATURES = ("value", "label", "kind", "type")
CODE_FEATURES = ("code", "identifier")

# The names that INCEpTION or cassis refuses for a feature, in lower case.
_RESTRICTED = (
    "address|begin|end|coveredtext|(boolean|double|byte|feature|float|long|string)value|cas|casimpl"
    "|class|lowlevelcas|printrefs|sofa|type|typeindexid|view|self|xmiid|governor|dependent"
)
_RENAMED = "x_"
_FEATURE_NAME = Spelling(r"[\W_]")


def feature_for(attribute: str, label_feature: str | None) -> str:
    """Returns the feature that holds an attribute: its own name, if INCEpTION allows that."""
    is_identifier = re.fullmatch(r"[^\W\d_](_?[^\W_])*", attribute)
    is_taken = attribute == label_feature or attribute.lower() in (*LABEL_FEATURES, *CODE_FEATURES)
    is_restricted = re.fullmatch(f"{_RESTRICTED}|{_RENAMED}.*", attribute.lower())
    if is_identifier and not is_taken and not is_restricted:
        return attribute
    return _RENAMED + _FEATURE_NAME.escape(attribute).removeprefix("_")  # `__` is forbidden


def attribute_for(feature: str, label_feature: str | None) -> str:
    """Undoes `feature_for`."""
    spelled = feature.removeprefix(_RENAMED)
    for name in (_FEATURE_NAME.unescape(f"_{spelled}"), _FEATURE_NAME.unescape(spelled)):
        if feature_for(name, label_feature) == feature:
            return name
    return feature


def _chosen_layer(settings: WriteSettings) -> tuple[str, str] | None:
    """Returns the full name of the layer that the user chose, and its label's feature."""
    if (given := settings.cas_layer) is None:
        return None
    if not re.fullmatch(r"[A-Za-z]\w*(\.[A-Za-z]\w*)+", given):
        raise GeistmedError(f"--cas-layer takes LAYER.FEATURE, such as PHI.kind, not '{given}'.")
    layer, _, feature = given.rpartition(".")
    return layer if "." in layer else CUSTOM + layer, feature


@dataclass
class _Needs:
    """What the documents have besides labelled spans."""

    attribute_types: dict[str, str] = field(default_factory=dict)
    codes: bool = False
    relations: bool = False

    def note(self, document: Document) -> Document:
        self.relations |= bool(document.relations)
        for entity in document.entities or ():
            self.codes |= bool(entity.code)
            for name, value in entity.attributes.items():
                if self.attribute_types.get(name) != STRING:
                    self.attribute_types[name] = BOOLEAN if isinstance(value, bool) else STRING
        return document


class _Layers:
    """The span layer and the relation layer that all files of a folder share."""

    def __init__(self, needs: _Needs, settings: WriteSettings) -> None:
        # INCEpTION's built-in layer takes no further features.
        default = NAMED_ENTITY if needs == _Needs() else f"{CUSTOM}Span"
        self.needs = needs
        self.span_layer, self.label_feature = _chosen_layer(settings) or (default, "value")
        self.relation_layer = f"{CUSTOM}{self.span_layer.rpartition('.')[2]}Relation"
        self.code_feature = next(name for name in CODE_FEATURES if name != self.label_feature)
        self.span_features = {self.label_feature: STRING}
        for name, feature_type in needs.attribute_types.items():
            self.span_features[feature_for(name, self.label_feature)] = feature_type
        if needs.codes:
            self.span_features[self.code_feature] = STRING

    def type_system(self) -> Any:
        import cassis

        types = cassis.TypeSystem()
        metadata = types.create_type(METADATA, "uima.tcas.DocumentAnnotation")
        types.create_feature(metadata, "documentTitle", STRING)
        span = types.create_type(self.span_layer)
        for name, feature_type in self.span_features.items():
            types.create_feature(span, name, feature_type)
        if self.needs.relations:
            relation = types.create_type(self.relation_layer)
            for name, feature_type in ((HEAD, span), (TAIL, span), ("value", STRING)):
                types.create_feature(relation, name, feature_type)
        return types

    def description(self) -> str:
        features = (
            f"{name} ({feature_type.rpartition('.')[2]})"
            for name, feature_type in self.span_features.items()
        )
        text = f"the span layer {self.span_layer} with the features {', '.join(features)}"
        if self.needs.relations:
            text += f", and on it the relation layer {self.relation_layer} with value (String)"
        return text

    def cas(self, document: Document, types: Any) -> Any:
        import cassis

        cas = cassis.Cas(types)
        cas.sofa_string, cas.sofa_mime = document.text, "text"
        title = f"{FILE_NAME.escape(document.id)}.json"  # as INCEpTION will call the document
        metadata = types.get_type(METADATA)
        cas.add(metadata(begin=0, end=len(document.text), documentTitle=title, language="de"))
        spans = []
        for entity in document.entities or ():
            # cassis adds an underscore to the two names that it uses itself.
            label = self.label_feature + "_" * (self.label_feature in ("self", "type"))
            values: dict[str, Any] = {label: entity.label}
            for name, value in entity.attributes.items():
                if isinstance(value, bool) and self.needs.attribute_types[name] == STRING:
                    value = str(value).lower()
                values[feature_for(name, self.label_feature)] = value
            if entity.code:
                values[self.code_feature] = entity.code
            span_type = types.get_type(self.span_layer)
            spans.append(span_type(begin=entity.start, end=entity.end, **values))
        cas.add_all(spans)
        for relation in document.relations:
            head, tail = spans[relation.head], spans[relation.tail]
            values = {HEAD: head, TAIL: tail, "value": relation.label}
            # INCEpTION expects a relation to have the offsets of its tail.
            cas.add(types.get_type(self.relation_layer)(begin=tail.begin, end=tail.end, **values))
        return cas


def _write(documents: Iterable[Document], folder: Path, settings: WriteSettings) -> None:
    needs = _Needs()
    with spooled(map(needs.note, documents)) as surveyed:
        layers = _Layers(needs, settings)
        types = layers.type_system()
        # INCEpTION has no folders, and names a document after its file alone.
        for document, file in with_files(surveyed, folder, ".json", subfolders=False):
            file.write_bytes(layers.cas(document, types).to_json().encode())
    if layers.span_layer == NAMED_ENTITY:
        log.info("INCEpTION needs its built-in layer 'Named entity': %s.", layers.description())
        return
    (folder / "TypeSystem.xml").write_bytes(types.to_xml().encode())
    log.info(
        "INCEpTION needs %s. To create them, import the folder's TypeSystem.xml under Settings, "
        "Layers, before you import the documents.",
        layers.description(),
    )


WRITER = Writer(
    write=_write,
    folder=True,
    holds=frozenset({"entities", "attributes", "code", "relations"}),
    check_settings=_chosen_layer,
)

"""UIMA CAS, in which INCEpTION exports and imports a document: JSON and, for reading, XMI.

A layer is one of cassis's types, and a span or a link is one of its feature structures.
"""

import io
import json
import logging
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from geistmed.data.annotations import Inventory, Link, relations_of
from geistmed.data.archives import absolute
from geistmed.data.document import Document, Entity
from geistmed.data.formats import (
    Annotation,
    Format,
    ReadSettings,
    Writer,
    WriteSettings,
    leave_out,
    wanted_field,
)
from geistmed.data.layout.columns import fold
from geistmed.data.readers.jsonl import parse_json
from geistmed.data.spans import attribute_text, attribute_value, label_name
from geistmed.data.spelling import FILE_NAME, Spelling, with_files
from geistmed.data.streams import File, head, open_bytes, open_text, parent_of, suffix_of
from geistmed.errors import GeistmedError, require_extra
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
_STOCK_TYPES = ("uima.", "de.tudarmstadt.ukp.", "org.dkpro.")  # tokens, sentences, metadata
_STRING_TYPES = (STRING, "uima.cas.StringArray", "uima.cas.String[]")
# INCEpTION writes XML 1.1 for a text with control characters, and the parser reads only 1.0. So
# they pass it as stand-ins: the 32 code points that Unicode keeps for such private use.
_FIRST_STAND_IN = 0xFDD0
_CONTROLS_BY_STAND_IN = {_FIRST_STAND_IN + code: code for code in range(32)}


def document_id(name: str) -> str:
    """Return the id for a document's name in INCEpTION, which is that of the imported file."""
    return FILE_NAME.unescape(re.sub(r"\.(txt|json|xmi)\Z", "", name))


def _feature_for(attribute: str, label_feature: str | None) -> str:
    """Return the feature that holds an attribute: its own name, if INCEpTION allows that."""
    is_identifier = re.fullmatch(r"[^\W\d_](_?[^\W_])*", attribute)
    is_taken = attribute == label_feature or attribute.lower() in (*LABEL_FEATURES, *CODE_FEATURES)
    is_restricted = re.fullmatch(f"{_RESTRICTED}|{_RENAMED}.*", attribute.lower())
    if is_identifier and not is_taken and not is_restricted:
        return attribute
    return _RENAMED + _FEATURE_NAME.escape(attribute).removeprefix("_")  # `__` is forbidden


def _attribute_for(feature: str, label_feature: str | None) -> str:
    """Undo `_feature_for`."""
    spelled = feature.removeprefix(_RENAMED)
    for name in (_FEATURE_NAME.unescape(f"_{spelled}"), _FEATURE_NAME.unescape(spelled)):
        if _feature_for(name, label_feature) == feature:
            return name
    return feature


@lru_cache(maxsize=1)  # the files of an export share one
def _parse_types(description: bytes) -> Any:
    from cassis import load_typesystem

    return load_typesystem(io.BytesIO(description))


def _stand_in(reference: re.Match[bytes]) -> bytes:
    code = int(reference[1].lstrip(b"x"), 16 if b"x" in reference[1] else 10)
    return b"&#%d;" % (code + _FIRST_STAND_IN if code < 32 else code)


def _load_xmi(file: File, needs_labels: bool) -> Any:
    import cassis

    folder = absolute(parent_of(file))
    folders = (folder, parent_of(folder), parent_of(parent_of(folder)))
    paths = (folder / name for folder in folders for name in ("TypeSystem.xml", "typesystem.xml"))
    type_files = [path for path in paths if path.is_file()]
    if not type_files and needs_labels:
        raise GeistmedError(f"{file} needs the export's TypeSystem.xml in its folder.")
    types = _parse_types(type_files[0].read_bytes()) if type_files else cassis.TypeSystem()
    with open_bytes(file) as stream:
        xml = re.sub(rb"(<\?xml[^>]*version=.)1\.1", rb"\g<1>1.0", stream.read(), count=1)
    xml = re.sub(rb"&#(x0*1?[0-9a-fA-F]|0*\d\d?);", _stand_in, xml)
    return cassis.load_cas_from_xmi(io.BytesIO(xml), types, lenient=not needs_labels)


def _load(file: File, needs_labels: bool) -> tuple[Any, str]:
    """Return the file's CAS and its text."""
    require_extra("annotation", "cassis")
    import cassis

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about unknown types, where no labels are needed
            if is_json := suffix_of(file) != ".xmi" and head(file).lstrip()[:1] != "<":
                with open_text(file) as stream:
                    cas = cassis.load_cas_from_json(json.dumps(parse_json(stream.read(), file)))
            else:
                cas = _load_xmi(file, needs_labels)
    except (GeistmedError, PermissionError):
        raise
    except Exception as error:  # cassis lets its parsers' errors through
        raise GeistmedError(
            f"{file} is no whole UIMA CAS ({type(error).__name__}: {str(error)[:200]}). "
            "Export it again."
        ) from error
    if (text := cas.sofa_string) is None:
        raise GeistmedError(f"{file} is no UIMA CAS with a text. Export it again.")
    return cas, text if is_json else text.translate(_CONTROLS_BY_STAND_IN)


def _is_users_layer(layer: Any) -> bool:
    return layer.name == NAMED_ENTITY or not layer.name.startswith(_STOCK_TYPES)


def _is_relation_layer(layer: Any) -> bool:
    return bool(layer.get_feature(HEAD) and layer.get_feature(TAIL))


def _features(layer: Any, types: Iterable[str] = _STRING_TYPES) -> list[str]:
    return [feature.name for feature in layer.all_features if feature.rangeType.name in types]


def _strings(value: Any) -> list[str]:
    """Return the values of a feature that holds one string or several."""
    return list(filter(None, getattr(value, "elements", [value]) or ()))


def _likely_label_features(layer: Any) -> list[str]:
    """Return the string feature with the most usual name for a label, or else all that may be."""
    names = _features(layer)
    for usual in LABEL_FEATURES:
        if matching := [name for name in names if fold(name).strip("_") == usual]:
            return matching[:1]
    return [name for name in names if name not in CODE_FEATURES] or names


def _label_feature(layer: Any, file: File) -> str | None:
    """Return the feature with the label, or None for a layer whose own name is the label."""
    names = _likely_label_features(layer)
    if len(names) > 1:
        choices = ", ".join(f"{layer.short_name}.{name}" for name in names)
        raise GeistmedError(f"{file}: give the label's feature as --label-column: {choices}.")
    return names[0] if names else None


def _named_layers(cas: Any, wanted: str, file: File) -> dict[Any, str | None]:
    """Return the layers that `wanted` names, each with the feature that holds its label."""
    chosen: dict[Any, str | None] = {}
    layers = [
        layer
        for layer in cas.typesystem.get_types()
        if layer.get_feature("begin") and not _is_relation_layer(layer)
    ]
    for layer in layers:
        if fold(wanted) in (fold(layer.name), fold(layer.short_name)):
            chosen[layer] = _label_feature(layer, file)
        for name in _features(layer):
            spellings = [f"{layer.name}.{name}", f"{layer.short_name}.{name}"]
            spellings += [name] if _is_users_layer(layer) else []
            if fold(wanted) in map(fold, spellings):
                chosen[layer] = name
    if not chosen:
        offered = filter(_is_users_layer, layers)
        choices = [f"{layer.short_name}.{name}" for layer in offered for name in _features(layer)]
        raise GeistmedError(
            f"{file} has no layer or feature '{wanted}'. It has: {', '.join(choices) or 'none'}."
        )
    return chosen


def _labels(structure: Any, feature: str | None) -> list[str]:
    labels = _strings(structure.get(feature)) if feature else [structure.type.short_name]
    return list(map(label_name, labels))


def _entities_of(span: Any, label_feature: str | None) -> list[Entity]:
    """Return an entity for each of the span's labels. Its other features are attributes."""
    given = {name: "|".join(_strings(span.get(name))) for name in _features(span.type)}
    given |= {name: span.get(name) for name in _features(span.type, [BOOLEAN])}
    given.pop(label_feature or "", None)
    codes = [given.pop(name) for name in CODE_FEATURES if isinstance(given.get(name), str)]
    code = next(filter(None, codes), None)
    attributes = {
        _attribute_for(name, label_feature): attribute_value(value)
        for name, value in given.items()
        if value not in (None, "")
    }
    return [
        Entity(span.begin, span.end, label, attributes=attributes, code=code)
        for label in _labels(span, label_feature)
        if span.begin != span.end
    ]


def _links(structure: Any) -> Iterator[Link]:
    """Yield the links of a relation, or of the slots in a span's link features."""
    if _is_relation_layer(layer := structure.type):
        feature = next(iter(_likely_label_features(layer)), None)
        for label in _labels(structure, feature) or [""]:
            yield Link(label, id(structure.get(HEAD)), id(structure.get(TAIL)))
        return
    for feature in layer.all_features:
        for slot in getattr(structure.get(feature.name), "elements", None) or ():
            if (target := getattr(slot, "target", None)) is not None:
                yield Link(getattr(slot, "role", None) or feature.name, id(structure), id(target))


def _annotated(document: Document, cas: Any, wanted: str | None, file: File) -> Document:
    """Return the document with the spans of the `wanted` layer, or of all the user's layers."""
    by_layer = defaultdict(list)
    for structure in cas.select("uima.tcas.Annotation"):
        by_layer[structure.type].append(structure)
    users_layers = list(filter(_is_users_layer, by_layer))
    if wanted is None:
        span_layers = (layer for layer in users_layers if not _is_relation_layer(layer))
        label_features = {layer: _label_feature(layer, file) for layer in span_layers}
    else:
        label_features = _named_layers(cas, wanted, file)
    entities, span_ids = list[Entity](), list[int]()
    for layer, feature in label_features.items():
        for span in by_layer.get(layer, ()):
            if not (labelled := _entities_of(span, feature)):
                leave_out("spans without a label or a text", file)
            entities += labelled
            span_ids += [id(span)] * len(labelled)
    links = (link for layer in users_layers for one in by_layer[layer] for link in _links(one))
    relations = relations_of(links, span_ids, file)
    return replace(document, entities=tuple(entities), relations=relations).edit_entities(sort=True)


def _read(file: File, settings: ReadSettings, annotation: Annotation | None) -> Iterator[Document]:
    cas, text = _load(file, needs_labels=annotation is not None)
    # INCEpTION names the file after the annotator, and keeps the document's name in the title.
    metadata = cas.select(METADATA) if cas.typesystem.contains_type(METADATA) else []
    title = next((entry.documentTitle for entry in metadata), None)
    document = Document(document_id(title or ""), text)
    try:
        document = _annotated(document, cas, settings.label_column, file)
    except GeistmedError:
        if wanted_field(annotation) == "entities":
            raise
        leave_out("files in which --label-column must name the label's feature", file)
    yield document


def _recognises(file: File, settings: ReadSettings, annotation: Annotation | None) -> bool:
    if suffix_of(file) == ".json":
        return any(f'"%{key}"' in head(file) for key in ("TYPES", "FEATURE_STRUCTURES"))
    if suffix_of(file) == ".xmi":
        return True
    with open_bytes(file) as stream:
        return b"<xmi:XMI" in stream.read(1000)


def _check_settings(settings: WriteSettings) -> None:
    require_extra("annotation", "cassis")
    given = settings.cas_layer
    if given is not None and not re.fullmatch(r"[A-Za-z]\w*(\.[A-Za-z]\w*)+", given):
        raise GeistmedError(f"--cas-layer takes LAYER.FEATURE, such as PHI.kind, not '{given}'.")


class _Layers:
    """The span layer and the relation layer that all files of a folder share."""

    def __init__(self, used: Inventory, chosen: str | None) -> None:
        import cassis

        # INCEpTION's built-in layer takes no further features.
        default = "Span" if used.attributes or used.has_codes or used.relations else NAMED_ENTITY
        layer, _, self.label_feature = (chosen or f"{default}.value").rpartition(".")
        self.code_feature = next(name for name in CODE_FEATURES if name != self.label_feature)
        self.features = {self.label_feature: STRING}
        for name, values in used.attributes.items():
            kind = BOOLEAN if values <= {True, False} else STRING
            self.features[_feature_for(name, self.label_feature)] = kind
        if used.has_codes:
            self.features[self.code_feature] = STRING

        self.types = types = cassis.TypeSystem()
        self.metadata = types.create_type(METADATA, "uima.tcas.DocumentAnnotation")
        types.create_feature(self.metadata, "documentTitle", STRING)
        self.span = span = types.create_type(layer if "." in layer else CUSTOM + layer)
        for name, kind in self.features.items():
            types.create_feature(span, name, kind)
        kinds = (f"{name} ({kind.rpartition('.')[2]})" for name, kind in self.features.items())
        self.description = f"the span layer {span.name} with the features {', '.join(kinds)}"
        if used.relations:
            self.relation = types.create_type(name := f"{CUSTOM}{span.short_name}Relation")
            for feature, kind in ((HEAD, span), (TAIL, span), ("value", STRING)):
                types.create_feature(self.relation, feature, kind)
            self.description += f", and on it the relation layer {name} with value (String)"

    def _span(self, entity: Entity) -> Any:
        # cassis adds an underscore to the two names that it uses itself.
        label = self.label_feature + "_" * (self.label_feature in ("self", "type"))
        values: dict[str, Any] = {label: entity.label}
        for name, value in entity.attributes.items():
            feature = _feature_for(name, self.label_feature)
            values[feature] = attribute_text(value) if self.features[feature] == STRING else value
        if entity.code:
            values[self.code_feature] = entity.code
        return self.span(begin=entity.start, end=entity.end, **values)

    def to_json(self, document: Document) -> str:
        import cassis

        cas = cassis.Cas(self.types)
        cas.sofa_string, cas.sofa_mime = document.text, "text"
        title = f"{FILE_NAME.escape(document.id)}.json"  # as INCEpTION will call the document
        cas.add(self.metadata(begin=0, end=len(document.text), documentTitle=title, language="de"))
        cas.add_all(spans := list(map(self._span, document.entities or ())))
        for relation in document.relations:
            tail = spans[relation.tail]
            values = {HEAD: spans[relation.head], TAIL: tail, "value": relation.label}
            # INCEpTION expects a relation to have the offsets of its tail.
            cas.add(self.relation(begin=tail.begin, end=tail.end, **values))
        return cas.to_json()


def _write(documents: Iterable[Document], folder: Path, settings: WriteSettings) -> None:
    used = Inventory()
    with spooled(map(used.note, documents)) as surveyed:
        layers = _Layers(used, settings.cas_layer)
        # INCEpTION has no folders, and names a document after its file alone.
        for document, file in with_files(surveyed, folder, ".json", subfolders=False):
            file.write_bytes(layers.to_json(document).encode())
    if layers.span.name == NAMED_ENTITY:
        log.info("INCEpTION needs its built-in layer 'Named entity': %s.", layers.description)
        return
    (folder / "TypeSystem.xml").write_bytes(layers.types.to_xml().encode())
    log.info(
        "INCEpTION needs %s. To create them, import the folder's TypeSystem.xml under Settings, "
        "Layers, before you import the documents.",
        layers.description,
    )


_HOLDS = frozenset({"entities", "attributes", "code", "relations"})
CAS = Format(
    read=_read,
    suffixes=(".json", ".xmi", ".xml", ""),
    recognises=_recognises,
    one_document=True,
    writer=Writer(write=_write, folder=True, holds=_HOLDS, check_settings=_check_settings),
)

"""Label Studio: its exports as JSON, JSON-MIN and CSV, and tasks to import with their interface.

It calls a document a task, and one person's work on it an annotation, which is a list of results.
Each result comes from a named tag of the interface, and a span's results share a region's id.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import dropwhile
from statistics import fmean
from typing import Any, NamedTuple, TextIO
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from geistmed.data.annotations import Inventory, Link, choose, relations_of, warn_of_unannotated
from geistmed.data.document import Document, Relation
from geistmed.data.formats import (
    PARTS,
    Annotation,
    Format,
    Read,
    ReadSettings,
    Writer,
    WriteSettings,
    leave_out,
    wanted_field,
)
from geistmed.data.layout.cells import as_structure
from geistmed.data.layout.columns import NAMES, fold, meta_columns
from geistmed.data.layout.records import read_records
from geistmed.data.readers import delimited, jsonl
from geistmed.data.spans import attribute_text
from geistmed.data.spelling import Spelling
from geistmed.data.streams import File, head, suffix_of
from geistmed.errors import GeistmedError

# The names of our interface's tags. Each attribute has a further tag, named after it.
TEXT, PAIR, SPANS, CODE, CLASS, CLASSES = "text", "text_pair", "label", "code", "class", "labels"
ATTRIBUTE_NAME = Spelling(rf"[^\w -]|\A(?=(?:{TEXT}|{PAIR}|{SPANS}|{CODE}|{CLASS}|{CLASSES})\Z).")

_BOOKKEEPING = {"annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement"}
_NESTED_TASK = re.compile(r'(?s)\s*\[?\s*\{.*"(annotations|completions|predictions)"\s*:\s*\[')
_REGIONS = re.compile(r'\[\s*\{[^{}]*"start"\s*:')

Fields = dict[str, Any]
Records = list[tuple[str, Any]]  # each with its place in the file


class _Task(NamedTuple):
    """A document with each annotator's name, data and results. If flat, classes are data."""

    origin: str
    data: Fields
    is_flat: bool
    annotations: list[tuple[Any, Fields, list[Fields]]]


def _annotations(record: Fields) -> list[Fields]:
    return record.get("annotations") or record.get("completions") or []  # as old versions call them


def _nested_tasks(records: Records) -> Iterator[_Task]:
    """Read the JSON export. Nobody has checked predictions, so any annotation rules them out."""
    is_annotated = any(_annotations(record) for _, record in records)
    for origin, record in records:
        if is_annotated:
            given = [one for one in _annotations(record) if not one.get("was_cancelled")]
        else:  # an export may give only the ids of its predictions
            given = [one for one in record.get("predictions") or () if isinstance(one, dict)][-1:]
        given = [one for one in given if one.get("ground_truth")] or given
        data = {"id": record.get("id"), **record["data"]}
        annotations = [(one.get("completed_by"), data, one.get("result") or []) for one in given]
        yield _Task(origin, data, False, annotations)


def _flat_tasks(records: Records, needs_spans: bool) -> Iterable[_Task]:
    """Read a flat export, which has a row for each annotation and a column for each tag."""
    tasks: dict[object, _Task] = {}
    for origin, record in records:
        data, results = {}, []
        for name, cell in record.items():
            regions = value if isinstance(value := as_structure(cell), list) else []
            if regions and all(isinstance(one, dict) and "start" in one for one in regions):
                results += [{"from_name": name, "value": region} for region in regions]
            elif needs_spans and isinstance(value, str) and _REGIONS.search(value):
                raise GeistmedError(
                    f"{origin}: the spans in column '{name}' are cut off or changed. Export the "
                    "project again, as JSON."
                )
            elif name not in _BOOKKEEPING:
                data[name] = cell
        task = tasks.setdefault(record.get("id", origin), _Task(origin, data, True, []))
        if any(record.get(key) not in (None, "") for key in ("annotator", "annotation_id")):
            task.annotations.append((record.get("annotator"), data, results))
    return tasks.values()


def _choices(value: Fields) -> list[str]:
    return [*value.get("choices", ()), *(path[-1] for path in value.get("taxonomy", ()))]


def _classes(results: list[Fields]) -> dict[str, list[str]]:
    """Return what each tag has chosen for the whole text."""
    classes: dict[str, list[str]] = defaultdict(list)
    for result in results:
        value = result.get("value") or {}
        if "start" not in value and ("choices" in value or "taxonomy" in value):
            classes[result.get("from_name") or "label"] += _choices(value)
    return dict(classes)


def _spans(results: list[Fields], origin: str) -> dict[str, list[Fields]]:
    """Return the spans of each tag. The results for one region give its attributes and code."""
    spans: dict[str, list[Fields]] = defaultdict(list)
    regions: dict[object, Fields] = defaultdict(lambda: {"attributes": {}})
    for result in results:
        value, tag = result.get("value") or {}, result.get("from_name") or SPANS
        if "start" not in value:
            continue
        region = result.get("id") or (value["start"], value["end"])
        if choices := _choices(value):
            regions[region]["attributes"][ATTRIBUTE_NAME.unescape(tag)] = "|".join(choices)
        elif isinstance(typed := value.get("text"), list) and typed:  # from a TextArea
            if is_code := fold(tag) == CODE:
                regions[region]["code"] = typed[0]
            leave_out("notes", origin, len(typed) - is_code)
        for label in value.get("labels", ()):
            fields = {"label": label, "score": result.get("score"), "region": region}
            spans[tag].append(value | fields)
    return {tag: [span | regions[span["region"]] for span in own] for tag, own in spans.items()}


def _links(results: list[Fields]) -> Iterator[Link]:
    for arrow in (result for result in results if "from_id" in result):
        forwards, backwards = (arrow["from_id"], arrow["to_id"]), (arrow["to_id"], arrow["from_id"])
        by_direction = {"left": [backwards], "bi": [forwards, backwards]}
        for label in arrow.get("labels") or ["relation"]:  # an interface need not offer labels
            for ends in by_direction.get(arrow.get("direction", ""), [forwards]):
                yield Link(label, *ends, score=arrow.get("score"))


def _with_labels(record: Fields, results: list[Fields], wanted: str | None, origin: str) -> Fields:
    """Add an annotation to a record of JSON Lines. `wanted` names the one tag that counts."""
    by_tag, classes = _spans(results, origin), _classes(results)
    tags = [tag for tag in by_tag if wanted is None or fold(tag) == fold(wanted)]
    spans = [span for tag in tags for span in by_tag[tag]]
    if relations := relations_of(_links(results), [span["region"] for span in spans], origin):
        record = record | {"relations": [relation.to_dict() for relation in relations]}
    if wanted is not None:  # an annotation names only the tags that it uses
        return {wanted: []} | record | by_tag | classes
    if len(classes) == 1 and CLASS not in classes:
        classes = {"labels": classes.popitem()[1]}
    single = {"label": classes.pop(CLASS)[0]} if classes.get(CLASS) else {}
    return record | classes | single | {"entities": spans}


def _with_id_and_text(data: Fields, settings: ReadSettings) -> Fields:
    """Find the text, which a project may call anything. It is the only value that has a space."""
    record = dict(data)
    if "doc_id" in record:
        record["id"] = record.pop("doc_id")
    if settings.text_column is None and set(NAMES["text"]).isdisjoint(map(fold, record)):
        texts = [name for name, value in record.items() if isinstance(value, str) and " " in value]
        if len(texts) == 1:
            record["text"] = record.pop(texts[0])
    return record


def _document(task: _Task, settings: ReadSettings, annotation: Annotation | None) -> Document:
    def read(data: Fields, results: list[Fields] | None) -> Document:
        record = _with_id_and_text(data, settings)
        if results is not None:
            record = _with_labels(record, results, settings.label_column, task.origin)
        if wanted_field(annotation) == "labels" and not (task.is_flat or _classes(results or [])):
            record["labels"] = []  # an annotation in which nothing is ticked has no result
        [document] = read_records([(task.origin, record)], settings, annotation)
        if isinstance(document, GeistmedError):
            raise document
        has_classes = document.label is not None or document.labels is not None
        if has_classes and not document.entities:  # the project is not about spans
            return replace(document, entities=None)
        return document

    versions: dict[str, Document] = {}
    for user, data, results in task.annotations:
        name = str(user.get("email") or user.get("id") if isinstance(user, dict) else user)
        versions[f"{name}#{len(versions)}" if name in versions else name] = read(data, results)
    return choose(versions, settings, annotation) if versions else read(task.data, None)


def _is_header(line: str) -> bool:
    words = re.findall(r"\w+", line.lower().replace("annotation id", "annotation_id"))
    return set(words) >= {"annotator", "annotation_id", "id"}


def _table_records(file: File, settings: ReadSettings) -> Records:
    filled = (one for one in delimited.read_rows(file, settings) if "".join(one[1]).strip())
    if not (rows := list(dropwhile(lambda one: not _is_header(" ".join(one[1])), filled))):
        raise GeistmedError(f"{file} has no header with id, annotator and annotation_id.")
    (_, header), *rows = rows
    names = [fold(name) if fold(name) in (*_BOOKKEEPING, "id") else name.strip() for name in header]
    return [(f"{file}, line {line}", dict(zip(names, row, strict=False))) for line, row in rows]


def _read(file: File, settings: ReadSettings, annotation: Annotation | None) -> Iterator[Read]:
    is_table = suffix_of(file) in delimited.OWN_SUFFIXES
    records = _table_records(file, settings) if is_table else list(jsonl.read_values(file))
    unannotated, needs_spans = 0, wanted_field(annotation) == "entities"
    try:
        is_nested = any(isinstance(record.get("data"), dict) for _, record in records)
        for task in _nested_tasks(records) if is_nested else _flat_tasks(records, needs_spans):
            if annotation is not None and not task.annotations:
                unannotated += 1
                continue
            try:
                yield _document(task, settings, annotation)
            except GeistmedError as error:
                yield error
    except (AttributeError, KeyError, TypeError, IndexError) as error:
        raise GeistmedError(
            f"{file} is no whole export of Label Studio ({error!r}). Export it again as JSON."
        ) from error
    warn_of_unannotated(file, unannotated)


def _recognises(file: File, settings: ReadSettings, annotation: Annotation | None) -> bool:
    text = head(file)
    if suffix_of(file) in delimited.OWN_SUFFIXES:
        return any(map(_is_header, text[:5000].splitlines()[:5]))
    if re.search(r'"data"\s*:\s*\{', text):
        return bool(_NESTED_TASK.match(text) or re.match(r'\s*\[\s*\{\s*"data"', text))
    if not text.lstrip().startswith("[") or '"annotator"' not in text:
        return False
    # JSON-MIN has `labels` inside its regions. In a list of our own records it is a key of the
    # first level, so the search begins inside the first record.
    inside = text.partition("{")[2]
    return bool(re.search(r'"annotation_id"\s*:|\[\s*\{[^{}]*"labels"\s*:\s*\[', inside))


def _mean_score(scores: Iterable[float | None]) -> dict[str, float]:
    known = [score for score in scores if score is not None]
    return {"score": fmean(known)} if known else {}


def _results(document: Document) -> Iterator[Fields]:
    """Yield the results for a document's spans, relations and classes."""

    def result(tag: str, kind: str, value: Fields) -> Fields:
        return {"from_name": tag, "to_name": TEXT, "type": kind, "value": value}

    for index, entity in enumerate(document.entities or ()):
        region, start, end = {"id": f"span{index + 1}"}, entity.start, entity.end
        place = {"start": start, "end": end, "text": document.text[start:end]}
        labelled = result(SPANS, "labels", place | {"labels": [entity.label]})
        yield region | labelled | _mean_score([entity.score])
        for name, value in entity.attributes.items():
            choices = {"choices": [attribute_text(value)]}
            yield region | result(ATTRIBUTE_NAME.escape(name), "choices", place | choices)
        if entity.code:
            yield region | result(CODE, "textarea", place | {"text": [entity.code]})
    arrows: dict[tuple[int, int], list[Relation]] = defaultdict(list)  # one has several labels
    for relation in document.relations:
        arrows[relation.head, relation.tail].append(relation)
    for (first, second), relations in arrows.items():
        yield {
            "type": "relation",
            "from_id": f"span{first + 1}",
            "to_id": f"span{second + 1}",
            "direction": "right",
            "labels": [relation.label for relation in relations],
            **_mean_score(relation.score for relation in relations),
        }
    single = None if document.label is None else [document.label]
    for tag, chosen in ((CLASS, single), (CLASSES, document.labels)):
        if chosen is not None:
            score = _mean_score(map((document.scores or {}).get, chosen))
            yield result(tag, "choices", {"choices": chosen}) | score


def _task(document: Document) -> Fields:
    data = {"doc_id": document.id, **dict(zip((TEXT, PAIR), document.texts, strict=False))}
    predictions = []
    if (document.entities, document.label, document.labels) != (None, None, None):
        results = list(_results(document))
        score = _mean_score(result.get("score") for result in results)
        predictions.append({"model_version": "geistmed", **score, "result": results})
    return {"data": data | meta_columns(document.meta), "predictions": predictions}


def _interface(used: Inventory) -> str:
    """Return the XML of an interface with the tags and values in use, as any other is refused."""
    view = Element("View")

    def add(tag: str, values: Iterable[str] = (), **settings: str) -> None:
        element = SubElement(view, tag, settings)
        for value in sorted(values):
            SubElement(element, tag.removesuffix("s"), value=value)

    if used.relations:
        add("Relations", used.relations, choice="multiple")
    if used.spans:
        add("Labels", used.spans, name=SPANS, toName=TEXT)
    for name in (TEXT, PAIR) if used.has_pair else (TEXT,):
        add("Text", name=name, value=f"${name}")
    for name, values in used.attributes.items():
        add("Header", value=name)
        choices = set(map(attribute_text, values))
        add("Choices", choices, name=ATTRIBUTE_NAME.escape(name), toName=TEXT, perRegion="true")
    if used.has_codes:
        add("TextArea", name=CODE, toName=TEXT, perRegion="true", editable="true")
    for field, name, choice in (("label", CLASS, "single"), ("labels", CLASSES, "multiple")):
        if field in used.classes:
            add("Choices", used.classes[field], name=name, toName=TEXT, choice=choice)
    indent(view)
    return tostring(view, encoding="unicode") + "\n"


def _write(documents: Iterable[Document], stream: TextIO, settings: WriteSettings) -> str:
    used = Inventory()
    stream.write("[")
    for index, document in enumerate(map(used.note, documents)):
        stream.write((",\n" if index else "") + json.dumps(_task(document), ensure_ascii=False))
    stream.write("]\n")
    return _interface(used)


LABEL_STUDIO = Format(
    read=_read,
    suffixes=(".json", ".csv", ".tsv"),
    recognises=_recognises,
    writer=Writer(
        write=_write,
        holds=PARTS - {"fragments", "evidence", "candidates", "code_system"},
        companion=".interface.xml",
    ),
)

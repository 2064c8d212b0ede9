"""Tasks for Label Studio, with the labels as predictions."""

import json
from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import Any, TextIO

from geistmed.data.document import Document
from geistmed.data.formats import PARTS, Writer, WriteSettings
from geistmed.data.layout.columns import meta_columns

# The names that the project's labelling interface must give its tags.
TEXT, SPANS, CLASS, CLASSES = "text", "label", "class", "labels"


def _result(name: str, kind: str, value: dict[str, Any], score: float | None) -> dict[str, Any]:
    result = {"from_name": name, "to_name": TEXT, "type": kind, "value": value}
    return result if score is None else result | {"score": score}


def _results(document: Document) -> Iterator[dict[str, Any]]:
    for number, entity in enumerate(document.entities or (), 1):
        region, start, end = {"id": f"span{number}"}, entity.start, entity.end
        place = {"start": start, "end": end, "text": document.text[start:end]}
        yield region | _result(SPANS, "labels", place | {"labels": [entity.label]}, entity.score)
        for name, value in entity.attributes.items():
            choice = value if isinstance(value, str) else json.dumps(value)
            yield region | _result(name, "choices", place | {"choices": [choice]}, None)
    single = None if document.label is None else [document.label]
    for name, chosen in ((CLASS, single), (CLASSES, document.labels)):
        if chosen is not None:
            scores = [score for label, score in (document.scores or {}).items() if label in chosen]
            yield _result(name, "choices", {"choices": chosen}, fmean(scores) if scores else None)


def _task(document: Document) -> dict[str, Any]:
    data = {"doc_id": document.id, TEXT: document.text}
    data |= {} if document.text_pair is None else {"text_pair": document.text_pair}
    task: dict[str, Any] = {"data": data | meta_columns(document.meta), "predictions": []}
    if (document.entities, document.label, document.labels) != (None, None, None):
        results = list(_results(document))
        scores = [result["score"] for result in results if "score" in result]
        score = {"score": fmean(scores)} if scores else {}
        task["predictions"].append({"model_version": "geistmed", **score, "result": results})
    return task


def _write(documents: Iterable[Document], stream: TextIO, settings: WriteSettings) -> None:
    stream.write("[")
    for number, document in enumerate(documents):
        stream.write(",\n" * (number > 0) + json.dumps(_task(document), ensure_ascii=False))
    stream.write("]\n")


WRITER = Writer(write=_write, holds=PARTS - {"fragments", "evidence"})

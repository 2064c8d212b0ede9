"""`inspect`: what a source holds, as the other commands will read it."""

import hashlib
import json
import math
import re
from array import array
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from geistmed import plugins
from geistmed.claims import claiming
from geistmed.data.checks import any_labels
from geistmed.data.document import Document, Entity
from geistmed.data.formats import ReadSettings, WriteSettings
from geistmed.data.locations import Data, describe, input_paths
from geistmed.data.reading import read_documents
from geistmed.data.words import cuts_a_word
from geistmed.data.writing import Output
from geistmed.errors import GeistmedError
from geistmed.outputs import PathLike
from geistmed.progress import track

BERT_TOKENS = 512
EXAMPLES = 3
EXCERPT = 300  # the characters of an example that are shown

# deepset/gbert-base on GraSCCo's letters (Modersohn et al. 2022), punctuation counted as words.
TOKENS_PER_WORD = 1.5
_WORD = re.compile(r"[^\W_]+|\S")


@dataclass(frozen=True)
class InspectSettings(ReadSettings, WriteSettings):
    """What `inspect` reads and writes. The fields of `ReadSettings` and `WriteSettings` apply too.

    Example:
        >>> InspectSettings("reports.csv", task="classify", text_column="Befund")

    Attributes:
        data: A file, a folder, a zip, a glob, or hf:OWNER/NAME.
        task: The task whose labels every document must have.
        out: Where to write the documents, in the format of its ending or of --out-format.
        tokenizer: A model or a tokenizer that counts the tokens. Without it they are estimated.
    """

    data: Data
    task: str | None = None
    out: PathLike | None = None
    tokenizer: PathLike | None = None


@dataclass(frozen=True)
class InspectResult:
    """What `inspect` has counted.

    Attributes:
        documents: The number of documents.
        labels: How often each label occurs, the most frequent first.
        unlabelled: The number of documents without a label.
        empty: The number of documents without a text.
        characters: The `min`, `median`, `p95`, `max` and `total` of the documents' lengths.
        tokens: The same in tokens, including the special ones.
        tokenizer: The tokenizer that counted, or None for an estimate.
        share_past_512: The share of documents that have more than 512 tokens.
        overlapping_spans: The number of spans that share a character with another.
        spans_inside_words: The number of spans that start or end inside a word.
        duplicates: The number of documents whose text came before.
        conflicting_duplicates: The number of those that have other labels than the first.
        examples: The first three distinct documents, shortened.
        out: The file or folder that was written.
        spans_with_gaps: The number of discontinuous spans.
        attributes: For each attribute, how many spans have each value.
        relations: How often each label of a relation occurs, the most frequent first.

    Example:
        >>> inspect(InspectSettings(["Kein Fieber.", "Kein Fieber."])).duplicates
        1
    """

    documents: int
    labels: dict[str, int]
    unlabelled: int
    empty: int
    characters: dict[str, int]
    tokens: dict[str, int]
    tokenizer: str | None
    share_past_512: float
    overlapping_spans: int
    spans_inside_words: int
    duplicates: int
    conflicting_duplicates: int
    examples: list[dict[str, object]]
    out: Path | None
    spans_with_gaps: int
    attributes: dict[str, dict[str, int]]
    relations: dict[str, int]


def _estimate_tokens(document: Document) -> int:
    texts = document.texts
    words = sum(_WORD.subn("", text)[1] for text in texts)
    return math.ceil(words * TOKENS_PER_WORD) + len(texts) + 1


def _token_counter(name: PathLike) -> Callable[[Document], int]:
    from geistmed.hub.locate import locate
    from geistmed.hub.tokenizer import load_tokenizer
    from geistmed.tasks.encoding import PlainTokenizer

    tokenize = PlainTokenizer(load_tokenizer(locate(name, weights=False)))

    def count(document: Document) -> int:
        special = tokenize.backend.num_special_tokens_to_add(document.text_pair is not None)
        return special + sum(len(ids) for ids, _ in tokenize(document.texts))

    return count


def count_overlapping(entities: Iterable[Entity]) -> int:
    """Count the spans that share a character with another."""
    ordered, furthest_end, count = sorted(entities), 0, 0
    for index, entity in enumerate(ordered, 1):
        meets_next = index < len(ordered) and ordered[index].start < entity.end
        count += entity.start < furthest_end or meets_next
        furthest_end = max(furthest_end, entity.end)
    return count


def _digest(value: object) -> bytes:
    return hashlib.blake2b(json.dumps(value).encode(), digest_size=12).digest()


def _spread(lengths: Sequence[int]) -> dict[str, int]:
    values = np.quantile(lengths, (0, 0.5, 0.95, 1), method="inverted_cdf").tolist()
    return dict(zip(("min", "median", "p95", "max"), values, strict=True)) | {"total": sum(lengths)}


def _excerpt(document: Document) -> dict[str, object]:
    """Return a document with its texts shortened, and the spans that are still in them."""
    if document.entities:
        spans = (span if span.end <= EXCERPT else None for span in document.entities)
        document = document.edit_entities(spans)
    shown = document.to_dict()
    for key in shown.keys() & {"text", "text_pair"}:
        if len(shown[key]) > EXCERPT:
            shown[key] = shown[key][:EXCERPT] + "…"
    return shown


def _counts(document: Document, labels: Sequence[str]) -> dict[str, int]:
    """Return what a document adds to the result's fields of these names."""
    text, spans = document.text, document.entities or ()
    return {
        "documents": 1,
        "unlabelled": not labels,
        "empty": not text.strip(),
        "overlapping_spans": count_overlapping(spans),
        "spans_inside_words": sum(cuts_a_word(text, span.start, span.end) for span in spans),
        "spans_with_gaps": sum(bool(span.fragments) for span in spans),
    }


@claiming()
def inspect(settings: InspectSettings) -> InspectResult:
    """Count documents, labels, lengths and likely faults, and write the data in any format.

    Args:
        settings: The data, and optionally a task, a tokenizer and an output.

    Example:
        >>> rows = [{"text": "Kein Fieber.", "label": "normal"}]
        >>> inspect(InspectSettings(rows, task="classify")).labels
        {'normal': 1}
    """
    task = plugins.load("tasks", settings.task) if settings.task else None
    labels_of = task.labels_of if task else any_labels
    inputs = input_paths(settings.data)
    if settings.out_format and not settings.out:
        raise GeistmedError("--out-format needs --out.")
    output = Output(settings.out, settings, inputs) if settings.out else None
    if output:
        output.require(task.field if task else None)
    documents = read_documents(settings.data, settings, settings.task)
    count_tokens = _token_counter(settings.tokenizer) if settings.tokenizer else _estimate_tokens

    # These take a few bytes for each document, and none of its text.
    counts, labels, relations = Counter[str](), Counter[str](), Counter[str]()
    attributes = defaultdict[str, Counter[str]](Counter)
    characters, tokens, examples = array("q"), array("q"), list[dict[str, object]]()
    first_labels: dict[bytes, int] = {}  # by a text's hash, that of its first copy's labels

    def counted() -> Iterator[Document]:
        for document in track(documents, "Reading"):
            names, spans = labels_of(document), document.entities or ()
            counts.update(_counts(document, names))
            labels.update(names)
            relations.update(relation.label for relation in document.relations)
            characters.append(sum(map(len, document.texts)))
            tokens.append(count_tokens(document))
            for name, value in (pair for span in spans for pair in span.attributes.items()):
                attributes[name][value if isinstance(value, str) else json.dumps(value)] += 1
            text, annotation = _digest(document.texts), hash((frozenset(names), frozenset(spans)))
            if text not in first_labels and len(examples) < EXAMPLES:
                examples.append(_excerpt(document))
            counts["conflicting_duplicates"] += (
                first_labels.setdefault(text, annotation) != annotation
            )
            yield document
        if not tokens:
            raise GeistmedError(f"{describe(settings.data)} holds no documents.")

    if output:
        output.write(counted())
    else:
        deque(counted(), maxlen=0)
    return InspectResult(
        **{name: int(count) for name, count in counts.items()},
        labels=dict(sorted(labels.items(), key=lambda item: (-item[1], item[0]))),
        characters=_spread(characters),
        tokens=_spread(tokens),
        tokenizer=str(settings.tokenizer) if settings.tokenizer else None,
        share_past_512=sum(count > BERT_TOKENS for count in tokens) / len(tokens),
        duplicates=len(tokens) - len(first_labels),
        examples=examples,
        out=output.path if output else None,
        attributes={name: dict(values.most_common()) for name, values in attributes.items()},
        relations=dict(relations.most_common()),
    )

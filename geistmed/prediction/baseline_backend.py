"""Predicting with a baseline, which reads each text whole and needs no tokens."""

from collections.abc import Iterable, Iterator
from typing import Any

from geistmed.checkpoints.locate import Located
from geistmed.data.checks import check_text
from geistmed.data.document import Document
from geistmed.errors import GeistmedError
from geistmed.prediction.backend import Backend, Options
from geistmed.prediction.passes import Logits
from geistmed.tasks.encoding import Encoded
from geistmed.tasks.lexical import Lexical, count_features
from geistmed.tasks.task import Task


def whole(document: Document) -> Encoded:
    check_text(document)
    return Encoded(document, 0, [], [])


def features(documents: Iterable[Document]) -> Any:
    return count_features(["\n".join(document.texts) for document in documents])


def open_backend(located: Located, config: Any, task: Task, options: Options) -> Backend:
    options.require_plain_cpu(located)
    if options.max_length or options.truncate:
        raise GeistmedError("A baseline reads every text whole. Omit --max-length and --truncate.")
    lexical = Lexical.read(located.folder)

    def compute(documents: Iterable[Encoded]) -> Iterator[Logits]:
        for one in documents:
            yield one, list(lexical.logits(features([one.document])))

    return Backend(whole, compute)

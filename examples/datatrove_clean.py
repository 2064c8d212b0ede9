"""geistmed's de-identifying and cleaning as steps in datatrove, for many processes or machines.

    python examples/datatrove_clean.py raw/ cleaned/ --anonymize --tasks 8
    geistmed pretrain MODEL cleaned/ --out DIR

`raw/` holds JSON Lines files with a `text` field. Each task takes whole files. With
--anonymize, ids and other fields are left out, and each document is a patient of its own.
"""

import argparse
import os
from pathlib import Path

from datatrove.data import Document, DocumentsPipeline
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.base import PipelineStep
from datatrove.pipeline.filters.base_filter import BaseFilter
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter

from geistmed import Anonymizer, Cleaner, ready_model


class GeistmedAnonymize(PipelineStep):
    """Replaces identifiers. It takes the arguments of `Anonymizer`, which each task makes anew."""

    name = "geistmed anonymize"

    def __init__(self, **arguments: object) -> None:
        super().__init__()
        self.arguments = arguments

    def run(self, data: DocumentsPipeline, rank: int = 0, world_size: int = 1) -> DocumentsPipeline:
        for result in Anonymizer(**self.arguments).stream(document.text for document in data):
            self.stat_update("documents")
            # A new document, since the old one's id and metadata may name the patient.
            yield Document(result.text, id=f"{rank}-{result.id}")


class GeistmedClean(BaseFilter):
    """Applies the cleaning rules. Their counts end up in datatrove's `stats.json`."""

    name = "geistmed clean"

    def __init__(self, cleaner: Cleaner) -> None:
        super().__init__()
        self.cleaner = cleaner

    def filter(self, doc: Document) -> bool:
        text = self.cleaner(doc.text)
        for rule, count in self.cleaner.counts.items():
            self.stat_update(rule, value=count)
        self.cleaner.counts.clear()
        if text is not None:
            doc.text = text
        return text is not None


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--tasks", type=int, default=1)
    parser.add_argument("--require-stop-word", action="store_true")
    parser.add_argument("--anonymize", action="store_true", help="replace identifiers first")
    parser.add_argument("--model", help="an entity model for --anonymize; else the ready one")
    options = parser.parse_args()
    if options.model and not options.anonymize:
        parser.error("--model goes with --anonymize")
    if options.out.resolve().is_relative_to(options.source.resolve()):
        parser.error("the output must lie outside the source folder")

    pipeline = [
        JsonlReader(str(options.source), add_file_path=False),
        GeistmedClean(Cleaner(require_stop_word=options.require_stop_word)),
        JsonlWriter(str(options.out)),
    ]
    if options.anonymize:
        # The model is put together here, once. Each task then takes its share of the cores.
        pipeline.insert(1, GeistmedAnonymize(model=options.model or ready_model("deid")))
        threads = max((os.cpu_count() or 1) // options.tasks, 1)
        os.environ.setdefault("OMP_NUM_THREADS", str(threads))
    # Beside the output, since `pretrain` reads all that is in it. A second run goes on from here.
    logs = f"{options.out.resolve()}-logs"
    LocalPipelineExecutor(pipeline, tasks=options.tasks, logging_dir=logs).run()


if __name__ == "__main__":
    main()

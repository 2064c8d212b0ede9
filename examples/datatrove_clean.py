"""geistmed's cleaning as a step in datatrove, after its de-identifying step if that is wanted.

    python examples/datatrove_clean.py raw/ cleaned/ --anonymize --tasks 8
    geistmed pretrain MODEL cleaned/ --out DIR

`raw/` holds JSON Lines files with a `text` field. Each task takes whole files. With
--anonymize, ids and other fields are left out, and each document is a patient of its own.
"""

import argparse
from pathlib import Path

from datatrove.data import Document
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.filters.base_filter import BaseFilter
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter

from geistmed import Cleaner
from geistmed.clinical.datatrove import AnonymizeStep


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
        pipeline.insert(1, AnonymizeStep(model=options.model))
    # Beside the output, since `pretrain` reads all that is in it. A second run goes on from here.
    logs = f"{options.out.resolve()}-logs"
    LocalPipelineExecutor(pipeline, tasks=options.tasks, logging_dir=logs).run()


if __name__ == "__main__":
    main()

"""`corpus anonymize`: what it leaves, and what it destroys."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks.measure import describe_machine
from geistmed import Anonymizer, Document, read_documents
from geistmed.clinical.deidentification.detector import is_common_age
from geistmed.clinical.deidentification.review import LeakCounter


def measure_leaks(anonymizer: Anonymizer, files: Sequence[Path], in_capitals: bool) -> None:
    """Print what stays in each file and in all. Ages under 90 count as text that should stay."""
    overall, number = LeakCounter(), 0
    for file in files:
        counter, letters = LeakCounter(), read_documents(file, task="ner")
        for result in anonymizer.run(map(_capitalized, letters) if in_capitals else letters):
            spans = result.original.entities or ()
            marked = [span for span in spans if span.label != "AGE" or not is_common_age(span.text)]
            gold, number = replace(result.original, entities=tuple(marked)), number + 1
            counter.add(number, gold, result.findings[0])
            overall.add(number, gold, result.findings[0])
        print(f"{file.name}{' in capitals' * in_capitals}: {_describe(counter)}")
    print(f"all{' in capitals' * in_capitals}: {_describe(overall)}")


def _capitalized(letter: Document) -> Document:
    """`ß` stays, since `SS` would move the marks."""
    signs = (sign.upper() if len(sign.upper()) == 1 else sign for sign in letter.text)
    return replace(letter, text="".join(signs))


def _describe(counter: LeakCounter) -> str:
    leaks = counter.result()
    return (
        f"{1 - leaks.share_stayed:.2%} of {leaks.characters:,} marked characters replaced, "
        f"{leaks.share_other_replaced:.2%} of the others; {leaks.documents_with_direct_identifier} "
        f"of {len(leaks.by_document)} letters keep a direct identifier"
    )


def measure_medication(anonymizer: Anonymizer, file: Path) -> None:
    """Print how many of GerMedBench's drugs, doses and frequencies lose an occurrence."""
    cases = [json.loads(line) for line in file.read_text("utf-8").splitlines()]
    results = anonymizer.stream(case["text"] for case in cases)
    kept = [
        (value, result.text.count(value) >= case["text"].count(value))
        for case, result in zip(cases, results, strict=True)
        for drug in case["medications"]
        for value in drug.values()
        if value and value in case["text"]
    ]
    lost = [value for value, is_kept in kept if not is_kept]
    print(f"{file.name}: {len(lost)} of {len(kept)} drugs, doses and frequencies replaced {lost}")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gold", nargs="*", type=Path, help="letters with marked identifiers")
    parser.add_argument("--model", help="an entity model or its export; else the ready one")
    parser.add_argument("--min-probability", type=float)
    parser.add_argument("--patterns-only", action="store_true")
    parser.add_argument("--medication", type=Path, help="GerMedBench's medication.jsonl")
    options = parser.parse_args(arguments)
    print(describe_machine())
    anonymizer = Anonymizer(
        options.model, patterns_only=options.patterns_only, min_probability=options.min_probability
    )
    if options.gold:
        for in_capitals in (False, True):
            measure_leaks(anonymizer, options.gold, in_capitals)
    if options.medication:
        measure_medication(anonymizer, options.medication)


if __name__ == "__main__":
    main()

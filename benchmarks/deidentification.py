"""`corpus anonymize`: what it leaves and destroys, how fast it is, and how its time grows."""

import argparse
import json
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median

from benchmarks.measure import best_times, describe_machine, describe_ratio
from geistmed import Anonymizer, Document, example_letters, read_documents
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


def measure_speed(models: Sequence[str | None], files: Sequence[Path], rounds: int) -> None:
    """Print each model's speed and peak memory. They take turns, each in a new process."""
    runs: dict[str | None, list[tuple[float, float]]] = {model: [] for model in models}
    for model in [*models] * rounds:
        with get_context("spawn").Pool(1) as pool:
            runs[model].append(pool.apply(_speed_and_memory, (model, files)))
    speeds = {model: [speed for speed, _ in runs[model]] for model in models}
    for model in models:
        print(
            f"{model or 'the ready model'}: {median(speeds[model]):.2f} letters a second, "
            f"{describe_ratio(speeds[model], speeds[models[-1]])} times the last one's; "
            f"{max(memory for _, memory in runs[model]):,.0f} MB"
        )


def _speed_and_memory(model: str | None, files: Sequence[Path]) -> tuple[float, float]:
    import resource  # which Windows lacks

    anonymizer, letters = Anonymizer(model), list(read_documents(files))
    anonymizer("Dieser Satz lädt das Modell.")
    started = time.perf_counter()
    speed = len(list(anonymizer.stream(letters))) / (time.perf_counter() - started)
    return speed, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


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


def measure_growth(rounds: int) -> None:
    """Print the time without a model at ten times the size, in letters and in one text."""
    texts = [letter.text for letter in example_letters()[:200]]
    anonymizer = Anonymizer(patterns_only=True, replace="surrogates", group_column="patient")

    def run(texts: Sequence[str]) -> None:
        list(anonymizer.stream(Document("", text, meta={"patient": "1"}) for text in texts))

    sizes = {
        "one patient's letters": (texts[:20], texts),
        "one text": (["\n".join(texts[:20])], ["\n".join(texts)]),
    }
    for name, (small, large) in sizes.items():
        times = best_times({"small": partial(run, small), "large": partial(run, large)}, rounds)
        size = sum(map(len, large)) / sum(map(len, small))
        print(f"{name}: {size:.1f} times the text in {times['large'] / times['small']:.1f} times")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gold", nargs="*", type=Path, help="letters with marked identifiers")
    parser.add_argument("--model", help="an entity model or its export; else the ready one")
    parser.add_argument("--beside", help="another model, to compare time and memory with")
    parser.add_argument("--min-probability", type=float)
    parser.add_argument("--patterns-only", action="store_true")
    parser.add_argument("--medication", type=Path, help="GerMedBench's medication.jsonl")
    parser.add_argument("--growth", action="store_true")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args(arguments)
    print(describe_machine())
    anonymizer = Anonymizer(
        options.model, patterns_only=options.patterns_only, min_probability=options.min_probability
    )
    if options.beside:
        measure_speed([options.model, options.beside], options.gold, options.rounds)
    elif options.gold:
        for in_capitals in (False, True):
            measure_leaks(anonymizer, options.gold, in_capitals)
    if options.medication:
        measure_medication(anonymizer, options.medication)
    if options.growth:
        measure_growth(options.rounds)


if __name__ == "__main__":
    main()

"""The command `fertility`, which compares how many tokens tokenizers make of a word."""

import io
import os
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from geistmed.claims import claim_file, claiming
from geistmed.data.corpora import corpus_paths, corpus_sources, read_all
from geistmed.errors import GeistmedError
from geistmed.hub.locate import locate
from geistmed.hub.tokenizer import load_tokenizer, warn_if_umlauts_are_lost
from geistmed.outputs import staged_file
from geistmed.pretraining.tokenization.meter import (
    FertilityMeter,
    TokenizerFertility,
    measuring,
)
from geistmed.pretraining.tokenization.settings import FertilitySettings
from geistmed.tasks.encoding import PlainTokenizer

PICTURES = (".png", ".svg", ".pdf")


@dataclass(frozen=True)
class FertilityResult:
    """What `fertility` has measured.

        {tokenizer.name: tokenizer.fertility for tokenizer in result.tokenizers}

    Attributes:
        documents: The number of documents in the corpus.
        words: The number of words, which is the same for all tokenizers.
        tokenizers: The figures of each tokenizer, in the order given.
        plot: The picture, if one was asked for.
    """

    documents: int
    words: int
    tokenizers: list[TokenizerFertility]
    plot: Path | None


@claiming()
def fertility(settings: FertilitySettings) -> FertilityResult:
    """Compare tokenizers on the same words. No model weights are loaded or downloaded.

        result = fertility(FertilitySettings(["Z.n. Hüft-TEP links."], "deepset/gbert-base"))
        result.tokenizers[0].fertility

    Args:
        settings: The corpus, the tokenizers and the options.
    """
    names = settings.tokenizers
    names = [names] if isinstance(names, str | os.PathLike) else names
    if not names:
        raise GeistmedError("Name at least one tokenizer.")
    inputs = corpus_paths(settings.corpus)
    plot = claim_file(settings.plot, inputs, PICTURES) if settings.plot else None
    meters = []
    for name in names:
        tokenizer = load_tokenizer(locate(name, weights=False))
        warn_if_umlauts_are_lost(tokenizer, str(name))
        meters.append(FertilityMeter(str(name), PlainTokenizer(tokenizer)))
    for source in corpus_sources(settings.corpus):
        documents = read_all([source], settings, "Tokenizing")
        deque(measuring(meters, str(source), documents), maxlen=0)
    results = [meter.result() for meter in meters]
    if plot:
        _draw(results, plot)
    return FertilityResult(meters[0].documents, meters[0].words.total(), results, plot)


def _labels(names: Sequence[str]) -> list[str]:
    """Label the tokenizers without local paths, since pictures get passed on."""
    short = [Path(name).resolve().name if Path(name).exists() else name for name in names]
    return [
        name if short.count(name) == 1 else f"{name} ({place})"
        for place, name in enumerate(short, 1)
    ]


def _draw(results: Sequence[TokenizerFertility], file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 1.2 + 0.45 * len(results)), dpi=150, layout="constrained")
    axes = figure.subplots()
    for row, result in enumerate(results):
        low, high = result.interval or (result.fertility, result.fertility)
        axes.plot((low, high), (row, row), color="tab:blue")
        axes.plot(result.fertility, row, "o", color="tab:blue")
        place = (result.fertility, row)
        axes.annotate(f"{place[0]:.3f}", place, (0, 6), textcoords="offset points", ha="center")
    axes.axvline(1, color="grey", linestyle=":")
    labels = _labels([result.name for result in results])
    axes.set_yticks(range(len(results)), labels, parse_math=False)
    axes.set_ylim(len(results) - 0.5, -0.7)
    axes.set_xlabel("Pieces per word, with 95% interval")
    picture = io.BytesIO()
    figure.savefig(picture, format=file.suffix[1:].lower())
    with staged_file(file) as stream:
        stream.buffer.write(picture.getvalue())

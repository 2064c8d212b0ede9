"""`geistmed fertility`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from geistmed.checkpoints.locate import locate
from geistmed.checkpoints.tokenizer import load_tokenizer, warn_if_umlauts_are_lost
from geistmed.claims import claim_file, claiming
from geistmed.data.corpora import corpus_paths, read_all
from geistmed.data.reading import ReadSettings
from geistmed.errors import GeistmedError
from geistmed.outputs import PathLike
from geistmed.tasks.encoding import PlainTokenizer
from geistmed.tokenization.meter import Meter, TokenizerFertility, checked_texts, measure
from geistmed.tokenization.plot import PICTURES, draw


@dataclass(frozen=True)
class FertilitySettings(ReadSettings):
    corpus: Sequence[PathLike]
    tokenizers: Sequence[PathLike]
    plot: PathLike | None = None


@dataclass(frozen=True)
class FertilityResult:
    documents: int
    words: int
    tokenizers: list[TokenizerFertility]
    plot: Path | None


@claiming()
def fertility(settings: FertilitySettings) -> FertilityResult:
    """Compare tokenizers on the same words. No model weights are loaded or downloaded."""
    if not settings.tokenizers:
        raise GeistmedError("Name at least one tokenizer, with --tokenizer.")
    inputs = corpus_paths(settings.corpus)
    plot = claim_file(settings.plot, inputs, PICTURES) if settings.plot else None
    meters = []
    for name in settings.tokenizers:
        tokenizer = load_tokenizer(locate(name, weights=False))
        warn_if_umlauts_are_lost(tokenizer, str(name))
        meters.append(Meter(str(name), PlainTokenizer(tokenizer)))
    for source in settings.corpus:
        documents = read_all([source], settings, "Tokenizing")
        measure(meters, str(source), checked_texts(documents))
    results = [meter.result() for meter in meters]
    if plot:
        draw(results, plot)
    return FertilityResult(meters[0].documents, meters[0].words.total(), results, plot)

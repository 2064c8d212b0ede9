"""The command `tokenizer train`, which learns a new vocabulary."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenizers import (
    AddedToken,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
)
from transformers import PreTrainedTokenizerFast

from geistmed.cards.history import History, Step
from geistmed.claims import claim_folder, claiming
from geistmed.errors import GeistmedError, require_positive
from geistmed.hub.replacing import staged_model
from geistmed.pretraining.tokenization.learning import LearningCorpus
from geistmed.pretraining.tokenization.settings import TrainTokenizerSettings
from geistmed.pretraining.tokenization.vocabulary import add_pieces


@dataclass(frozen=True)
class TrainTokenizerResult:
    """What `train_tokenizer` has learned.

        print(f"{result.vocab_size} pieces, and {result.fertility:.2f} tokens per word")

    Attributes:
        out: The tokenizer's folder, which `AutoTokenizer` opens.
        kind: `wordpiece` or `bpe`.
        vocab_size: The number of pieces, which a small corpus makes lower than asked for.
        fertility: The tokens per word, on the corpus that the pieces were learned from.
    """

    out: Path
    kind: str
    vocab_size: int
    fertility: float


def _numbered(pieces: Sequence[str]) -> dict[str, int]:
    return {piece: index for index, piece in enumerate(dict.fromkeys(pieces))}


def _wordpiece(characters: Sequence[str]) -> tuple[Tokenizer, dict[str, Any]]:
    """Build BERT's tokenizer with only characters for pieces, and its transformers options."""
    roles = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}
    splitter = pre_tokenizers.BertPreTokenizer()
    visible = [letter for letter in characters if splitter.pre_tokenize_str(letter)]
    in_words = [letter for letter in visible if len(splitter.pre_tokenize_str(f"a{letter}")) == 1]
    vocabulary = _numbered([*roles.values(), *visible, *(f"##{letter}" for letter in in_words)])
    backend = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    backend.add_special_tokens(list(roles.values()))
    cased = normalizers.BertNormalizer(lowercase=False, strip_accents=False)
    backend.normalizer = normalizers.Sequence([normalizers.NFC(), cased])
    backend.pre_tokenizer = splitter
    backend.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    backend.decoder = decoders.WordPiece()
    return backend, {
        **roles,
        "model_input_names": ["input_ids", "token_type_ids", "attention_mask"],
    }


def _bpe(characters: Sequence[str]) -> tuple[Tokenizer, dict[str, Any]]:
    """Build RoBERTa's tokenizer likewise. It needs no characters, since 256 bytes spell all."""
    plain = ["<s>", "<pad>", "</s>", "<unk>"]
    mask = AddedToken("<mask>", lstrip=True, special=True)  # it stands for the word's space too
    vocabulary = _numbered([*plain, mask.content, *sorted(pre_tokenizers.ByteLevel.alphabet())])
    backend = Tokenizer(models.BPE(vocabulary, []))
    backend.add_special_tokens([*plain, mask])
    backend.normalizer = normalizers.NFC()
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), True, False)
    backend.decoder = decoders.ByteLevel()
    roles = {"bos": "<s>", "cls": "<s>", "eos": "</s>", "sep": "</s>"}
    roles |= {"pad": "<pad>", "unk": "<unk>"}
    options = {"mask_token": mask, "model_input_names": ["input_ids", "attention_mask"]}
    return backend, {**options, **{f"{role}_token": token for role, token in roles.items()}}


KINDS = {"wordpiece": _wordpiece, "bpe": _bpe}


@claiming()
def train_tokenizer(settings: TrainTokenizerSettings) -> TrainTokenizerResult:
    """Learn a cased vocabulary from the words that many documents of a corpus share.

        result = train_tokenizer(TrainTokenizerSettings("letters", "vocabulary"))

    Args:
        settings: The corpus, the output folder and the options.
    """
    started, kind = time.monotonic(), settings.kind.lower()
    if kind not in KINDS:
        raise GeistmedError(f"--kind must be {' or '.join(KINDS)}, and not {settings.kind!r}.")
    require_positive(vocab_size=settings.vocab_size)
    corpus = LearningCorpus(settings.corpus, settings)
    out = claim_folder(settings.out, settings.overwrite, corpus.paths)

    empty_backend, _ = KINDS[kind]([])
    counts = corpus.count(empty_backend)
    backend, options = KINDS[kind](counts.characters)
    if (base_size := backend.get_vocab_size()) > settings.vocab_size:
        raise GeistmedError(
            f"The single characters and special tokens alone are {base_size:,} pieces. "
            f"Raise --vocab-size from {settings.vocab_size:,}."
        )
    backend, _ = add_pieces(backend, counts.words, settings.vocab_size - base_size)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, **options)
    corpus.warn_if_short(len(tokenizer), settings.vocab_size)

    [fertility], records = corpus.assess(tokenizer)
    recorded = {"kind": kind, "vocab_size": len(tokenizer), **settings.thresholds}
    seconds = time.monotonic() - started
    step = Step("tokenizer train", recorded, {"fertility": fertility}, seconds, records)
    with staged_model(out) as scratch:
        tokenizer.save_pretrained(scratch)
        History(steps=[step]).write(scratch)
    return TrainTokenizerResult(out, kind, len(tokenizer), fertility)

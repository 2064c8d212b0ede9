import re

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from geistmed import GeistmedError, WholeWordMaskingCollator
from geistmed.training.boundaries import WordBoundaries
from tests import tiny

every_kind = pytest.mark.parametrize("kind", tiny.KINDS)
TOKENIZERS = {kind: tiny.tokenizer(kind) for kind in tiny.KINDS}
WORDS = [word for line in tiny.SENTENCES for word in line.split()]
texts = st.lists(
    st.sampled_from(WORDS) | st.text("aeßÜ3.-(", min_size=1), min_size=1, max_size=30
).map(" ".join)


def words_by_offsets(tokenizer, text, pattern=r"\w+|\S"):
    """The oracle: the places of each word's tokens, from the text and the tokenizer's offsets."""
    encoding = tokenizer(text, return_offsets_mapping=True)
    owner = {i: n for n, word in enumerate(re.finditer(pattern, text)) for i in range(*word.span())}
    groups, waiting = [], []
    for place, (start, end) in list(enumerate(encoding["offset_mapping"]))[1:-1]:
        waiting.append(place)
        if tokenizer.convert_ids_to_tokens(encoding["input_ids"][place]) in ("Ġ", "▁"):
            continue  # a lone space goes with the word after it
        touched = {owner[i] for i in range(start, end) if i in owner}
        if groups and groups[-1][0] & touched:
            groups[-1][0].update(touched)
            groups[-1][1].extend(waiting)
        else:
            groups.append((touched, waiting))
        waiting = []
    return encoding["input_ids"], [places for _, places in groups]


@every_kind
@given(rows=st.lists(texts, min_size=1, max_size=4), rate=st.sampled_from([0.01, 0.15, 0.5, 1]))
def test_whole_words_are_masked_and_nothing_else(kind, rows, rate):
    tokenizer = TOKENIZERS[kind]
    oracle = [words_by_offsets(tokenizer, text) for text in rows]
    batch = WholeWordMaskingCollator(tokenizer, rate, 0)([{"input_ids": ids} for ids, _ in oracle])
    chosen = batch["labels"] != -100
    assert chosen.any()
    for row, (ids, words) in enumerate(oracle):
        assert batch["attention_mask"][row].sum() == len(ids)
        restored = torch.where(chosen[row], batch["labels"][row], batch["input_ids"][row]).tolist()
        assert restored == ids + [tokenizer.pad_token_id] * (len(restored) - len(ids))
        picked = [word for word in words if chosen[row, word].any()]
        assert sum(map(len, picked)) == chosen[row].sum()
        assert int(rate * len(words)) <= len(picked) <= int(rate * len(words)) + 1
        for word in picked:
            shown = batch["input_ids"][row, word].tolist()
            assert set(shown) == {tokenizer.mask_token_id} or not set(shown) & set(
                tokenizer.all_special_ids
            )


def found_words(tokenizer, ids, unit):
    starts = WordBoundaries(tokenizer, unit).starts(np.array(ids))
    return [part.tolist() for part in np.split(np.arange(len(ids)), np.flatnonzero(starts))][2:-1]


@pytest.mark.parametrize("kind", ["bpe", "sentencepiece"])
@given(text=texts)
def test_the_fairseq_rule_runs_from_space_to_space(kind, text):
    ids, words = words_by_offsets(TOKENIZERS[kind], text, r"\S+")
    assert found_words(TOKENIZERS[kind], ids, "spaces") == words


def test_wordpiece_infers_spaces_from_punctuation():
    ids, words = words_by_offsets(TOKENIZERS["wordpiece"], "Hüft-TEP, links (100 mg).", r"\S+")
    assert found_words(TOKENIZERS["wordpiece"], ids, "spaces") == words


@given(text=st.lists(st.text("aµ°é„€中😀", min_size=1), min_size=1).map(" ".join))
def test_a_character_of_several_byte_tokens_stays_whole(text):
    ids, words = words_by_offsets(TOKENIZERS["bpe"], text)
    assert found_words(TOKENIZERS["bpe"], ids, "words") == words


@every_kind
def test_token_masking_takes_each_piece_alone(kind):
    ids = TOKENIZERS[kind]("Z.n. Hüft-TEP, links.")["input_ids"]
    assert found_words(TOKENIZERS[kind], ids, "tokens") == [[i] for i in range(1, len(ids) - 1)]


@every_kind
def test_the_rate_and_the_80_10_10_rule_hold_for_words(kind):
    tokenizer = TOKENIZERS[kind]
    ids, words = words_by_offsets(tokenizer, tiny.text(3))
    batch = WholeWordMaskingCollator(tokenizer, seed=1)([ids] * 3000)
    firsts = [word[0] for word in words]
    labels, shown = batch["labels"][:, firsts], batch["input_ids"][:, firsts]
    chosen = labels != -100
    assert chosen.float().mean(0).tolist() == pytest.approx([0.15] * len(words), abs=0.025)
    assert chosen.float().mean() == pytest.approx(0.15, abs=0.002)
    assert (shown == tokenizer.mask_token_id)[chosen].float().mean() == pytest.approx(
        0.8, abs=0.015
    )
    assert (shown == labels)[chosen].float().mean() == pytest.approx(0.1, abs=0.01)


def test_padded_rows_and_their_columns_are_respected():
    tokenizer = TOKENIZERS["wordpiece"]
    padded = tokenizer(["Knie", tiny.text(2)], ["Wunde", "Knie"], padding=True, return_tensors="pt")
    before = padded["input_ids"].clone()
    collate = WholeWordMaskingCollator(tokenizer, 1.0)
    batch = collate([{name: value[row] for name, value in padded.items()} for row in range(2)])
    assert torch.equal(batch["token_type_ids"], padded["token_type_ids"])
    assert torch.equal(batch["attention_mask"], padded["attention_mask"])
    assert torch.equal(collate(list(before))["attention_mask"], padded["attention_mask"])
    assert torch.equal(padded["input_ids"], before)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_seed_gives_new_masks_each_epoch_and_the_same_on_a_rerun(workers):
    tokenizer = TOKENIZERS["wordpiece"]
    rows = [{"input_ids": tokenizer(tiny.text(8))["input_ids"]}] * 4

    def run(seed):
        collate = WholeWordMaskingCollator(tokenizer, seed=seed)
        loader = DataLoader(rows, collate_fn=collate, num_workers=workers)
        return [str(batch["labels"].tolist()) for _ in range(2) for batch in loader]

    first = run(0)
    assert len(set(first)) == 8
    assert run(0) == first != run(1)


def test_the_stock_trainer_trains_on_one_word_rows(longformer, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(longformer)
    trainer = transformers.Trainer(
        transformers.AutoModelForMaskedLM.from_pretrained(longformer),
        transformers.TrainingArguments(tmp_path, per_device_train_batch_size=1, max_steps=2),
        WholeWordMaskingCollator(tokenizer),
        [{"input_ids": tokenizer("Knie")["input_ids"]}] * 2,
    )
    assert 1 < trainer.train().training_loss < 10


def test_a_tokenizer_without_a_mask_token_is_refused():
    tokenizer = tiny.tokenizer()
    tokenizer.mask_token = None
    with pytest.raises(GeistmedError, match="no mask token"):
        WholeWordMaskingCollator(tokenizer)

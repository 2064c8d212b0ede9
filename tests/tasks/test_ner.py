import itertools
import random
import re
import unicodedata
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import normalizers

from geistmed.data.document import Document, Entity
from geistmed.data.reading import read_documents
from geistmed.data.spans import trimmed
from geistmed.errors import GeistmedError
from geistmed.hub.locate import locate
from geistmed.hub.tokenizer import load_tokenizer
from geistmed.tasks.encoding import DocumentEncoder
from geistmed.tasks.ner import NER
from geistmed.tasks.tags import best_path, split_tag
from tests import tiny


@cache
def encoder(kind, length=16, truncate=False):
    return DocumentEncoder(tiny.tokenizer(kind), length, truncate)


def round_trip(document, encode):
    """What a model would predict that had learned the targets by heart."""
    classes = NER.classes(sorted(set(NER.labels_of(document))))
    config = SimpleNamespace(id2label=dict(enumerate(classes)), num_labels=len(classes))
    encoded = encode(document)
    targets = NER.targets(encoded, {name: index for index, name in enumerate(classes)})
    logits = [20.0 * (row[:, None] == np.arange(len(classes))) for row in targets]
    return NER.decode(encoded, logits, config).entities


def marking(text, *parts):
    spans = (Entity(text.index(part), text.index(part) + len(part), "X") for part in parts)
    return Document("1", text, entities=tuple(spans))


@pytest.mark.parametrize("kind", tiny.KINDS)
@given(st.integers(0, 10**6))
def test_tags_give_back_the_spans_across_windows(kind, seed):
    rng, text = random.Random(seed), tiny.text(5, seed)
    words, entities = [match.span() for match in re.finditer(r"\S+", text)], []
    while words:
        size = rng.randint(1, 4)
        taken, words = words[:size], words[size:]
        if rng.random() < 0.6:  # neighbours with one label must stay two
            entities.append(Entity(taken[0][0], taken[-1][1], rng.choice(["A", "B-C"])))
    document = Document("1", text, entities=tuple(entities))
    assert len(encoder(kind)(document).windows) > 1
    assert round_trip(document, encoder(kind)) == document.entities


@pytest.mark.parametrize("kind", tiny.KINDS)
@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("Er nimmt (Aspirin), dann nichts.", ["Aspirin"]),
        ("Die \u00ad Wun\u00adde \u200b heilt \u200b\u200b in Köln gut", ["Wun\u00adde", "Köln"]),
        ("Ein Röntgenbildbefundungsprotokoll liegt vor", ["Röntgenbildbefundungsprotokoll"]),
        ("\ufeffBerg 😀 kam\r\n\r\n  nach\tKöln", ["Berg", "nach\tKöln"]),
        ("[SEP] Berg </s> <s> [MASK] Köln", ["Berg", "[MASK]", "Köln"]),
    ],
)
def test_hard_texts_keep_their_spans(kind, text, parts):
    document = marking(text, *parts)
    assert round_trip(document, encoder(kind)) == document.entities


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_decomposed_umlauts_get_offsets_into_the_text_as_given(kind):
    tokenizer = tiny.tokenizer(kind)
    tokenizer.backend_tokenizer.normalizer = normalizers.NFC()
    encode, composed = DocumentEncoder(tokenizer, 64), ("Übelkeit und Menü in Köln", "Menü", "Köln")
    document = marking(*(unicodedata.normalize("NFD", text) for text in composed))
    assert encode(document).windows == encode(marking(*composed)).windows
    assert round_trip(document, encode) == document.entities


@pytest.mark.parametrize("name", ["medbert", "gottbert"])
def test_real_letters_keep_their_spans(shared_data, name):
    encode = DocumentEncoder(load_tokenizer(locate(shared_data / "tokenizers" / name)), 512)
    gold = list(read_documents(shared_data / "grascco" / "test.jsonl", task="ner"))
    lost = sum(len(set(trimmed(one).entities) - set(round_trip(one, encode))) for one in gold)
    warned = sum(int(line.split()[0]) for line in NER.warnings([*map(encode, gold)]))
    assert lost == warned <= 3


def test_spans_that_cannot_be_learned_are_counted():
    document = marking("Klinik Köln und Aspirin100", "Klinik Köln", "Köln", "Aspirin")
    overlapping, inexact = NER.warnings([encoder("wordpiece")(document)])
    assert overlapping.startswith("1 span overlapping")
    assert inexact.startswith("1 span with an edge inside a word")
    assert round_trip(document, encoder("wordpiece")) == (Entity(0, 11, "X"), Entity(16, 26, "X"))


def test_gold_past_the_cut_counts_as_missed():
    document = marking("Berg " + "und " * 30 + "Köln", "Berg", "Köln")
    found = round_trip(document, encoder("wordpiece", truncate=True))
    assert NER.score([document], [Document("1", document.text, entities=found)])["recall"] == 0.5


@pytest.mark.parametrize("text", ["", " \n", "\u200b"])
def test_a_text_without_words_has_no_entities(text):
    assert round_trip(Document("1", text), encoder("bpe")) == ()


@given(st.integers(0, 10**6))
def test_the_path_is_the_best_of_all_valid_ones(seed):
    names = ["O", "B-X", "I-X", "B-Y", "I-Y"]
    values = np.random.default_rng(seed).normal(size=(4, 5))

    def is_valid(path):
        tags = ["O", *(names[index] for index in path)]
        return all(b[0] != "I" or a[2:] == b[2:] for a, b in itertools.pairwise(tags))

    valid = filter(is_valid, itertools.product(range(5), repeat=4))
    wanted = max(valid, key=lambda path: values[range(4), path].sum())
    assert tuple(best_path(values, [split_tag(name) for name in names])) == wanted


def test_classes_in_no_scheme_are_refused():
    with pytest.raises(GeistmedError, match="'LABEL_0' is no tag"):
        split_tag("LABEL_0")

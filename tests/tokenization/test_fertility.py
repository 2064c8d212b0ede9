import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import bootstrap
from tokenizers import normalizers
from tokenizers.pre_tokenizers import BertPreTokenizer

from geistmed import Document, GeistmedError
from geistmed.pretraining.tokenization import meter
from geistmed.pretraining.tokenization.fertility import fertility
from geistmed.pretraining.tokenization.settings import FertilitySettings
from geistmed.tasks.encoding import PlainTokenizer
from tests import tiny

TEXTS = [tiny.text(1 + seed % 7, seed) for seed in range(60)] + ["", "☃ 5 µg\n\n(ok)."]


def measured(texts, kind="wordpiece"):
    counts = meter.FertilityMeter(kind, PlainTokenizer(tiny.tokenizer(kind)))
    list(meter.measuring([counts], "corpus", [Document("a", text) for text in texts]))
    return counts.result()


def words_of(text):
    return [span for _, span in BertPreTokenizer().pre_tokenize_str(text)]


@pytest.fixture
def corpus(tmp_path):
    return tiny.write_jsonl(tmp_path / "corpus.jsonl", [{"text": text} for text in TEXTS])


@given(st.text() | st.text("aß1 \n\x1c\xa0.-€$„\u0308"))
def test_words_are_those_of_berts_pre_tokenizer(text):
    assert list(zip(*meter.word_spans(text), strict=True)) == words_of(text)


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_figures_equal_a_plain_count(kind, monkeypatch):
    monkeypatch.setattr(meter, "BATCH_CHARACTERS", 700)
    tokenizer = tiny.tokenizer(kind)
    encoded = tokenizer(TEXTS, add_special_tokens=False, return_offsets_mapping=True)
    ids = [token for row in encoded.input_ids for token in row]
    pieces = [
        sum(start < word_end and end > word_start for start, end in offsets)
        for text, offsets in zip(TEXTS, encoded.offset_mapping, strict=True)
        for word_start, word_end in words_of(text)
    ]
    result = measured(TEXTS, kind)
    assert result.fertility == len(ids) / len(pieces)
    assert result.split_share == sum(count > 1 for count in pieces) / len(pieces)
    assert result.unknown_rate == ids.count(tokenizer.unk_token_id) / len(ids)
    assert result.characters_per_token == sum(map(len, TEXTS)) / len(ids)


@pytest.mark.parametrize("groups", [1000, 31])
def test_the_interval_is_scipys(groups, monkeypatch):
    monkeypatch.setattr(meter, "GROUPS", groups)
    tokens = [len(tiny.tokenizer().tokenize(text)) for text in TEXTS]
    words = [len(words_of(text)) for text in TEXTS]
    low, high = bootstrap(
        (tokens, words),
        lambda above, below, axis: above.sum(axis) / below.sum(axis),
        paired=True,
        method="percentile",
        rng=np.random.default_rng(1),
    ).confidence_interval
    assert measured(TEXTS).interval == pytest.approx((low, high), abs=0.15 * (high - low))


def test_one_document_has_no_interval():
    assert measured(TEXTS[:1]).interval is None


def test_a_length_counts_the_special_tokens():
    result = measured(["a " * count for count in (510, 511, 8190, 8191)])
    assert (result.over_512, result.over_8192) == (0.75, 0.25)


def test_the_worst_words_are_frequent_and_come_with_their_pieces():
    result = measured(["Patientin Patientin Patientin Milz Milz Zwerchfell Lunge Lunge"])
    assert result.worst_words == [
        meter.SplitWord("Milz", 2, ["M", "##i", "##l", "##z"]),
        meter.SplitWord("Patientin", 3, ["Patie", "##ntin"]),
    ]


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_decomposed_umlauts_change_nothing(kind):
    assert measured([unicodedata.normalize("NFD", t) for t in TEXTS], kind) == measured(TEXTS, kind)


def test_a_literal_special_token_is_text():
    assert measured(["[SEP]"]).tokens == 5


def test_the_command_compares_tokenizers_and_corpora_without_weights(cli, corpus, tmp_path):
    other = tiny.write_jsonl(tmp_path / "other.jsonl", [{"text": "Lunge [red] Lunge"}])
    arguments = ["fertility", corpus, other, "--plot", tmp_path / "plot.svg"]
    for kind, name in (("wordpiece", "$a_{$"), ("bpe", "[bold]")):
        tiny.tokenizer(kind).save_pretrained(tmp_path / name)
        arguments += ["--tokenizer", tmp_path / name]
    first, second = cli(*arguments, "--json").json["tokenizers"]
    assert first["by_corpus"] == {str(corpus): measured(TEXTS).fertility, str(other): 7 / 5}
    assert second["fertility"] == measured([*TEXTS, "Lunge [red] Lunge"], "bpe").fertility

    shown = cli(*arguments).stdout
    assert f"{second['fertility']:.3f}" in shown
    assert "[bold]" in shown
    picture = (tmp_path / "plot.svg").read_text()
    assert "$a_{$" in picture
    assert tmp_path.name not in picture


def test_lost_umlauts_cause_a_warning(cli, corpus, tmp_path):
    tokenizer = tiny.tokenizer()
    tokenizer.backend_tokenizer.normalizer = normalizers.BertNormalizer(lowercase=True)
    tokenizer.save_pretrained(tmp_path / "uncased")
    assert "'Öl' from 'Ol'" in cli("fertility", corpus, "--tokenizer", tmp_path / "uncased").stderr


@pytest.mark.parametrize(
    ("text", "plot", "message"),
    [
        (" ", None, "holds no words"),
        ("a", "plot.bmp", "needs the ending"),
        ("a" * 5_000_001, None, "line 1: .* the limit is"),
    ],
    ids=["blank", "picture", "huge"],
)
def test_bad_input_is_refused(bert, tmp_path, text, plot, message):
    file = tiny.write_jsonl(tmp_path / "bad.jsonl", [{"text": text}])
    with pytest.raises(GeistmedError, match=message):
        fertility(FertilitySettings([file], [bert], plot and tmp_path / plot))


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("medbert", 1.279),
        ("gottbert", 1.536),
        pytest.param("deepset/gbert-base", 1.519, marks=pytest.mark.real),
        pytest.param("google-bert/bert-base-multilingual-cased", 1.666, marks=pytest.mark.real),
    ],
)
def test_reference_values(shared_data, name, reference):
    tokenizer = name if "/" in name else shared_data / "tokenizers" / name
    result = fertility(FertilitySettings([shared_data / "grascco/train.jsonl"], [tokenizer]))
    assert result.words == 28_796
    assert result.tokenizers[0].fertility == pytest.approx(reference, abs=0.005)


def test_both_texts_of_a_pair_count(cli, bert, tmp_path):
    file = tiny.write_jsonl(tmp_path / "a.jsonl", [{"text": "Die Wunde", "text_pair": "heilt gut"}])
    assert cli("fertility", file, "--tokenizer", bert, "--json").json["words"] == 4

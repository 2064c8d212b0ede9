import csv
import random
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

from geistmed.data.reading import read_corpus
from geistmed.pretraining.corpus import dedup as command
from geistmed.pretraining.corpus import similarity
from geistmed.pretraining.corpus.dedup import METHODS, DedupSettings, dedup
from geistmed.pretraining.corpus.similarity import Vectors
from tests import tiny

TEXT = st.lists(st.sampled_from(["Herz", "herz,", "Öl", "Milz", "Knie", "12", "a"]), max_size=6)
TEXTS = st.lists(TEXT.map(" ".join), max_size=25).map(lambda texts: [*texts, "Herz"])


def cosines(texts):
    vectors = TfidfVectorizer().fit_transform(texts)
    return (vectors @ vectors.T).toarray()


def brute_force(texts, threshold, fixed=0):
    """Each removed row with its highest similarity."""
    table, kept, removed = cosines(texts), [], {}
    for row in range(len(texts)):
        best = table[row, kept].max(initial=0)
        if row >= fixed and best > threshold:
            removed[row] = best
        else:
            kept.append(row)
    return removed


def write(file, texts):
    return tiny.write_jsonl(file, [{"id": f"d{n}", "text": t} for n, t in enumerate(texts)])


def kept_ids(folder, texts, **options):
    out = dedup(DedupSettings([write(folder / "in.jsonl", texts)], folder / "out.jsonl", **options))
    return [document.id for document in read_corpus(out.out)]


@given(TEXTS, st.sampled_from([0.31, 0.751, 0.951]), st.integers(0, 6), st.integers(1, 30))
def test_exact_equals_brute_force(texts, threshold, fixed, block):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(similarity, "BLOCK", block)
        matches = list(similarity.exact_matches(Vectors(texts), threshold, fixed))
    found = {match.removed: match.similarity for match in matches}
    assert found == pytest.approx(brute_force(texts, threshold, fixed))
    table = cosines(texts)
    for match in matches:
        assert match.kept not in found
        assert table[match.removed, match.kept] == pytest.approx(match.similarity)


def templated(count):
    """Short reports that share most words, a third of them edited copies of earlier ones."""
    draw, texts = random.Random(0), []
    for _ in range(count):
        words = [f"w{draw.randrange(3000)}" for _ in range(12)]
        if texts and draw.random() < 1 / 3:
            words[:10] = draw.sample(draw.choice(texts).split()[:12], 10)
        texts.append(" ".join([*words, tiny.text(2, draw.randrange(20))]))
    return texts


def test_minhash_finds_most_and_removes_nothing_on_a_guess():
    texts = templated(2000)
    matches = list(METHODS["minhash"](Vectors(texts), 0.75, 100))
    found, wanted = {match.removed for match in matches}, brute_force(texts, 0.75, 100)
    assert len(wanted) > 150
    assert len(found & wanted.keys()) >= 0.9 * len(wanted)
    assert min(found) >= 100
    table = cosines(texts)
    assert all(m.kept not in found and table[m.removed, m.kept] > 0.75 for m in matches)


@pytest.mark.parametrize("method", METHODS)
class TestBothMethods:
    def test_a_removed_document_removes_no_other(self, method, tmp_path):
        words = [f"w{n}" for n in range(30)]
        texts = [" ".join(words[start : start + 20]) for start in (0, 2, 4)]
        table = cosines(texts)
        assert table[0, 2] < 0.75 < min(table[0, 1], table[1, 2])
        assert kept_ids(tmp_path, texts, method=method) == ["d0", "d2"]

    def test_many_copies_leave_the_first(self, method, tmp_path):
        texts = ["Übelkeit früh", *[unicodedata.normalize("NFD", "ÜBELKEIT, früh!")] * 50]
        assert kept_ids(tmp_path, texts, method=method) == ["d0"]

    def test_a_similarity_at_the_threshold_stays(self, method, tmp_path):
        texts = ["aa bb cc dd", "aa bb cc ee", "dd ee"]
        assert kept_ids(tmp_path, texts, method=method) == ["d0", "d1", "d2"]

    def test_texts_without_words_stay(self, method, tmp_path):
        assert kept_ids(tmp_path, ["-", "-", "?"], method=method) == ["d0", "d1", "d2"]

    def test_a_test_set_and_the_pairs(self, method, cli, tmp_path):
        one, two, three = tiny.SENTENCES[:3]
        corpus = write(tmp_path / "in.jsonl", [one, two, two, three])
        test = tiny.write_jsonl(tmp_path / "test.jsonl", [{"id": "=t", "text": one}] * 2)
        out, pairs = tmp_path / "out.jsonl", tmp_path / "pairs.csv"
        options = ("--against", test, "--pairs", pairs, "--method", method, "--json")
        result = cli("corpus", "dedup", corpus, "--out", out, *options).json
        counts = [result[key] for key in ("documents", "kept", "duplicates", "like_against")]
        assert counts == [4, 2, 1, 1]
        assert [document.text for document in read_corpus(out)] == [two, three]
        rows = list(csv.DictReader(pairs.read_text("utf-8-sig").splitlines()))
        listed = [(row["removed_id"], row["similar_id"], row["similarity"]) for row in rows]
        assert listed == [("d0", "'=t", "1.0000"), ("d2", "d1", "1.0000")]


def test_the_size_chooses_the_method(tmp_path, monkeypatch):
    settings = DedupSettings([write(tmp_path / "in.jsonl", tiny.SENTENCES)], tmp_path / "out.jsonl")
    assert dedup(settings).method == "exact"
    monkeypatch.setattr(command, "EXACT_LIMIT", 7)
    assert dedup(settings).method == "minhash"


@pytest.mark.parametrize("option", [("--threshold", 75), ("--threshold", "nan"), ("--method", "x")])
def test_bad_options_are_refused(cli, tmp_path, option):
    file = write(tmp_path / "in.jsonl", tiny.SENTENCES)
    outcome = cli("corpus", "dedup", file, "--out", tmp_path / "out.jsonl", *option)
    assert outcome.code == 1
    assert option[0] in outcome.stderr


def test_real_summaries(shared_data):
    texts = [document.text for document in read_corpus(shared_data / "clef-icd10/train.jsonl")]
    vectors, wanted = Vectors(texts[:4000]), brute_force(texts[:4000], 0.75)
    small, large = ([m.removed for m in find(vectors, 0.75, 0)] for find in METHODS.values())
    assert len(wanted) == 385
    assert small == list(wanted)
    assert np.isin(small, large).mean() >= 0.9

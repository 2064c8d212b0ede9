import gzip
import shutil
from collections import Counter
from itertools import islice

import pytest
from filelock import FileLock
from hypothesis import given
from hypothesis import strategies as st

from geistmed.data.corpora import text_key
from geistmed.data.formats import ReadSettings
from geistmed.pretraining import corpora
from geistmed.pretraining.corpora import Corpus, prepare, survey
from geistmed.pretraining.rows import Cache, apportion, mix
from geistmed.pretraining.settings import PretrainSettings
from geistmed.training.packing import Packer
from tests import tiny

TOKENIZER = tiny.tokenizer()
PACKER = Packer(TOKENIZER, 64, "documents")


def numbered(file, numbers):
    return tiny.write_jsonl(file, [{"text": f"Befund {number} gut."} for number in numbers])


def prepared(cache, *files, weights=()):
    return prepare([Corpus(file, ReadSettings(), cache) for file in files], None, weights, PACKER)


def number(ids):
    return int(TOKENIZER.decode(ids, skip_special_tokens=True).split()[1])


@pytest.fixture(params=["cached", "streamed"])
def cache(request, tmp_path):
    return Cache(tmp_path / "cache") if request.param == "cached" else None


def test_an_epoch_has_every_training_text_and_no_copy_of_a_held_one(cache, tmp_path):
    data = prepared(cache, numbered(tmp_path / "a.jsonl", [*range(100), *range(100)]))
    held = [number(ids) for ids in data.validation]
    assert 0 < len(held) <= 10
    steps = mix(data.training, data.weights, 200 - len(held), 0, 0)
    first, second = ([number(row.ids) for row in rows] for rows in islice(steps, 2))
    assert Counter(first) == Counter(second) == {n: 2 for n in range(100) if n not in held}
    assert sorted(first) != first != second


def test_sources_are_mixed_by_weight_and_resume_anywhere(cache, tmp_path):
    files = (
        numbered(tmp_path / "a.jsonl", range(90)),
        numbered(tmp_path / "b.jsonl", range(100, 110)),
    )

    def steps(start, weights=(1, 3)):
        data = prepared(cache, *files, weights=weights)
        found = islice(mix(data.training, data.weights, 10, 7, start), 12 - start)
        return [[(row.key, number(row.ids)) for row in rows] for rows in found]

    whole = steps(0)
    assert steps(5) == whole[5:]
    assert {sum(n >= 100 for _, n in rows) for rows in whole} == {7, 8}
    assert len({key for rows in whole for key, _ in rows}) == 120
    assert 10 <= sum(n >= 100 for rows in steps(0, ()) for _, n in rows) <= 14


@given(rows=st.integers(0, 10**12), weights=st.lists(st.floats(1e-6, 1e6), min_size=1, max_size=5))
def test_shares_add_up_and_never_shrink(rows, weights):
    shares, after = apportion(rows, weights), apportion(rows + 1, weights)
    assert sum(shares) == rows
    assert all(a <= b for a, b in zip(shares, after, strict=True))
    assert shares == pytest.approx([rows * w / sum(weights) for w in weights], abs=len(weights))


@given(texts=st.lists(st.text("ab", min_size=1, max_size=60), min_size=1, max_size=200))
def test_the_held_out_sample_is_bounded_and_leaves_text_to_train_on(texts):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(corpora, "VALIDATION_CHARACTERS", 50)
        keyed = [(text_key(text), text) for text in texts]
        held = survey(keyed, "x").held
        assert survey(keyed[::-1], "x").held == held
    size = sum(len(text) for text in texts if text_key(text) in held)
    assert size <= min(50, sum(map(len, texts)) / 2)


def test_the_cache_is_keyed_by_content_and_settings(tmp_path):
    cache, file = Cache(tmp_path / "cache"), numbered(tmp_path / "a.jsonl", range(30))

    def entries(source, packer=PACKER):
        Corpus(source, ReadSettings(), cache).rows(packer, [])
        return len(list(cache.folder.glob("rows-*/entry.json")))

    packed = tmp_path / "b.jsonl.gz"
    packed.write_bytes(gzip.compress(file.read_bytes()))
    assert entries(file) == entries(shutil.copy(file, tmp_path / "c.jsonl")) == entries(packed) == 1
    assert entries(file, Packer(TOKENIZER, 32, "documents")) == 2
    assert entries(file, Packer(tiny.tokenizer("bpe"), 64, "documents")) == 3
    file.write_text(file.read_text().replace("29", "92"))
    assert entries(file) == 4


def test_a_failure_leaves_no_entry(tmp_path):
    def rows(counts):
        yield [1, 2]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Cache(tmp_path).rows("key", 10, rows)
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]


def test_letters_from_a_shells_glob_and_texts_in_memory_are_one_corpus(cache, tmp_path):
    texts = [f"Brief {number}.\n\nAlles gut." for number in range(30)]
    letters = [tmp_path / f"{number}.txt" for number in range(30)]
    for letter, text in zip(letters, texts, strict=True):
        letter.write_text(text, "utf-8")
    for named, name in ((letters, "30 files"), (texts, "data in memory")):
        settings = PretrainSettings("model", named, "out")
        [corpus] = [Corpus(source, settings, cache) for source in settings.sources]
        assert corpus.survey.documents == 30
        data = prepare([corpus], None, (), PACKER)
        assert data.validation
        assert {part.record().name for part in data.parts} == {name}


def test_the_tokens_of_a_killed_run_are_removed_and_those_of_a_living_one_stay(tmp_path):
    killed, living = (tmp_path / f"rows-{digit * 32}.partial" for digit in "01")
    for folder in (killed, living, tmp_path / "the-users.partial"):
        folder.mkdir()
        (folder / "tokens.bin").write_bytes(b"tokens")
    with FileLock(living.with_suffix(".lock")):
        Cache(tmp_path)
    assert {path.name for path in tmp_path.glob("*.partial")} == {living.name, "the-users.partial"}

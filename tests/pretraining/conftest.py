import pytest

from tests import tiny


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    rows = [{"text": tiny.text(2 + seed % 9, seed)} for seed in range(80)]
    return tiny.write_jsonl(tmp_path_factory.mktemp("corpus") / "corpus.jsonl", rows)

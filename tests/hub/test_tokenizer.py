import json
import unicodedata

import pytest
import transformers
from tokenizers import Tokenizer, normalizers

from geistmed import GeistmedError
from geistmed.hub.locate import locate
from geistmed.hub.tokenizer import load_tokenizer, warn_if_umlauts_are_lost
from geistmed.tasks.encoding import PlainTokenizer
from tests import tiny

TEXT = "Die Patientin klagt über Übelkeit."


def load(folder):
    return load_tokenizer(locate(folder, weights=False))


@pytest.fixture(params=tiny.KINDS)
def saved(request, tmp_path):
    tiny.tokenizer(request.param).save_pretrained(tmp_path / "saved")
    return tmp_path / "saved"


def test_gives_the_stock_ids(saved):
    stock = transformers.AutoTokenizer.from_pretrained(saved)
    assert load(saved)(TEXT, "Z.n. Hüft-TEP") == stock(TEXT, "Z.n. Hüft-TEP")


def test_decomposed_umlauts_give_the_composed_tokens_and_their_own_offsets(saved, tmp_path):
    decomposed = unicodedata.normalize("NFD", TEXT)
    load(saved).save_pretrained(tmp_path / "again")
    for tokenizer in (load(saved), transformers.AutoTokenizer.from_pretrained(tmp_path / "again")):
        encoded = tokenizer(decomposed, return_offsets_mapping=True)
        assert encoded.input_ids == tokenizer(TEXT).input_ids
        assert tokenizer.unk_token_id not in encoded.input_ids
        assert encoded.offset_mapping[-2] == (len(decomposed) - 1, len(decomposed))


def test_loading_again_changes_nothing(saved, tmp_path):
    first = load(saved)
    first.save_pretrained(tmp_path / "again")
    assert load(tmp_path / "again").backend_tokenizer.to_str() == first.backend_tokenizer.to_str()


def test_a_literal_special_token_is_text(saved):
    tokenizer = load(saved)
    [(ids, _)] = PlainTokenizer(tokenizer)([" ".join(tokenizer.all_special_tokens)])
    assert len(ids) > len(tokenizer.all_special_tokens)
    assert set(ids) & set(tokenizer.all_special_ids) <= {tokenizer.unk_token_id}


def test_the_file_wins_over_a_class_that_disagrees(tmp_path):
    tiny.tokenizer().save_pretrained(tmp_path / "saved")
    config = {"tokenizer_class": "BertTokenizer", "do_lower_case": True}
    (tmp_path / "saved/tokenizer_config.json").write_text(json.dumps(config))
    wanted = Tokenizer.from_file(str(tmp_path / "saved/tokenizer.json")).encode(TEXT).ids
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "saved")(TEXT).input_ids != wanted

    load(tmp_path / "saved").save_pretrained(tmp_path / "again")
    assert load(tmp_path / "saved")(TEXT).input_ids == wanted
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "again")(TEXT).input_ids == wanted


def test_truncation_and_padding_in_the_file_are_ignored(saved):
    wanted = load(saved).backend_tokenizer.encode(TEXT).ids
    backend = Tokenizer.from_file(str(saved / "tokenizer.json"))
    backend.enable_truncation(4)
    backend.enable_padding(length=100)
    backend.save(str(saved / "tokenizer.json"))
    assert load(saved).backend_tokenizer.encode(TEXT).ids == wanted


def test_bare_vocabulary_and_merges_load(tmp_path):
    tiny.tokenizer("bpe").backend_tokenizer.model.save(str(tmp_path))
    assert load(tmp_path)(TEXT).input_ids == tiny.tokenizer("bpe")(TEXT).input_ids


def bare_vocabulary(folder, pieces, config=None):
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    (folder / "vocab.txt").write_text("\n".join([*special, *pieces.split()]), "utf-8")
    if config is not None:
        config = {"tokenizer_class": "BertTokenizer", **config}
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize(
    ("pieces", "config", "tokens", "notice"),
    [
        ("Das das Ödem odem", None, "Das Ödem", "case is kept"),
        ("Das das Ödem odem", {"model_max_length": 512}, "Das Ödem", "case is kept"),
        ("Das das Ödem odem", {"do_lower_case": False}, "Das Ödem", None),
        ("Das das Ödem odem", {"do_lower_case": True}, "das odem", "its vocabulary is cased"),
        ("das ödem odem", None, "das ödem", "they are kept"),
        ("das ödem odem", {"strip_accents": True}, "das odem", None),
        ("das odem", None, "das odem", None),
    ],
)
def test_a_vocabulary_decides_on_case_and_accents_where_no_file_does(
    pieces, config, tokens, notice, tmp_path, caplog
):
    tokenizer = load(bare_vocabulary(tmp_path, pieces, config))
    assert tokenizer.tokenize("Das Ödem") == tokens.split()
    assert notice in caplog.text if notice else not caplog.records
    tokenizer.save_pretrained(tmp_path / "again")
    again = transformers.AutoTokenizer.from_pretrained(tmp_path / "again")
    assert again.tokenize("Das Ödem") == tokens.split()


def test_a_missing_or_damaged_tokenizer_is_named(saved, tmp_path):
    with pytest.raises(GeistmedError, match="has no tokenizer"):
        load(tmp_path)
    (saved / "tokenizer.json").write_text('{"model": ')
    with pytest.raises(GeistmedError, match="does not load"):
        load(saved)


def test_only_lost_umlauts_cause_a_warning(caplog):
    tokenizer = tiny.tokenizer()
    warn_if_umlauts_are_lost(tokenizer, "cased")
    assert not caplog.records
    tokenizer.backend_tokenizer.normalizer = normalizers.BertNormalizer(lowercase=True)
    warn_if_umlauts_are_lost(tokenizer, "uncased")
    assert "uncased cannot tell" in caplog.text

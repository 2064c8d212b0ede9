"""`tokenizer train` and `tokenizer extend`."""

import json
import shutil
import unicodedata
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers
from safetensors.torch import load_file

import geistmed
from geistmed.data.reading import read_corpus
from geistmed.hub.locate import locate
from geistmed.hub.tokenizer import load_tokenizer
from geistmed.pretraining.pretrain import pretrain
from geistmed.pretraining.settings import PretrainSettings
from geistmed.pretraining.tokenization import learning
from geistmed.pretraining.tokenization.extend import extend_tokenizer
from geistmed.pretraining.tokenization.fertility import fertility
from geistmed.pretraining.tokenization.learning import count_words
from geistmed.pretraining.tokenization.settings import (
    ExtendTokenizerSettings,
    FertilitySettings,
    TrainTokenizerSettings,
)
from geistmed.pretraining.tokenization.train import train_tokenizer
from tests import tiny

# Model-written.
TEXTS = [*tiny.SENTENCES, "Die Pankreatitis und die Gastritis bessern sich mit 5 µg."] * 25
NAME = "Wendelkirch"
FAMILIES = {"wordpiece": "bert", "bpe": "roberta"}


def write(file, texts):
    return tiny.write_jsonl(file, [{"text": text} for text in texts])


def auto(folder):
    return transformers.AutoTokenizer.from_pretrained(folder)


@pytest.fixture
def corpus(tmp_path):
    return write(tmp_path / "corpus.jsonl", TEXTS)


@pytest.fixture(params=FAMILIES)
def kind(request):
    return request.param


@pytest.fixture
def model(kind, tmp_path):
    return tiny.save_source(tmp_path / "model", FAMILIES[kind])


@pytest.mark.parametrize("command", ["train", "extend"])
def test_a_name_in_19_documents_changes_nothing(command, kind, model, tmp_path, monkeypatch):
    seen = []

    def watched(*arguments, **options):
        seen.append(count_words(*arguments, **options))
        return seen[-1]

    def vocabulary(times):
        planted = [f"{NAME} {text}" if n % 2 else f"{text} {NAME}" for n, text in enumerate(TEXTS)]
        # The same words follow a space with and without the name.
        texts = [f" {text}" if n % 2 else text for n, text in enumerate(TEXTS)]
        file = write(tmp_path / f"{times}.jsonl", planted[:times] + texts[times:])
        if command == "train":
            out = train_tokenizer(TrainTokenizerSettings([file], tmp_path / str(times), kind)).out
        else:
            out = extend_tokenizer(
                ExtendTokenizerSettings(model, [file], tmp_path / str(times))
            ).out
        return auto(out).get_vocab()

    monkeypatch.setattr(learning, "count_words", watched)
    without, rare, frequent = vocabulary(0), vocabulary(19), vocabulary(20)
    assert seen[1].words == seen[0].words
    assert rare == without
    assert NAME in frequent


@pytest.mark.parametrize("column", [None, "Patienten-ID", "akte"])
def test_a_name_that_one_letter_or_one_patient_repeats_stays_out(
    cli, column, kind, model, tmp_path
):
    rows = [{"text": text, column or "ward": number} for number, text in enumerate(TEXTS)]
    letter = {"text": f"{NAME} kam. " * 100, column or "ward": "A7"}
    file = tiny.write_jsonl(tmp_path / "corpus.jsonl", rows + [letter] * (30 if column else 1))
    options = ("--group-column", column) if column == "akte" else ()
    for command in (("train", file, "--kind", kind), ("extend", model, file)):
        out = tmp_path / command[0]
        assert cli("tokenizer", *command, "--out", out, *options).code == 0
        tokenizer = auto(out)
        assert len(tokenizer.tokenize(" Pankreatitis")) == 1
        pieces = [piece.lstrip("#Ġ") for piece in tokenizer.tokenize(f" {NAME}")]
        assert len(pieces) > 3
        assert all(piece in " ".join(TEXTS) for piece in pieces if len(piece) > 1)


def test_letters_named_one_by_one_stay_whole_and_unnamed(bert, tmp_path):
    letters = {f"{n}.txt": "\n\n".join(TEXTS[:9]) for n in range(20)}
    letters[f"{NAME}.txt"] = f"Herr {NAME} kam.\n\n" * 30
    for name, text in letters.items():
        (tmp_path / name).write_text(text, "utf-8")
    files = [tmp_path / name for name in letters]
    assert fertility(FertilitySettings(files, bert)).documents == 21
    out = train_tokenizer(TrainTokenizerSettings(files, tmp_path / "out")).out
    assert not [file for file in out.iterdir() if NAME in file.read_text("utf-8")]


@pytest.mark.parametrize("command", ["train", "extend"])
@pytest.mark.parametrize("gap", ["\n", "\n\n"])
def test_one_text_file_of_many_letters_counts_once(
    cli, bert, corpus, tmp_path, monkeypatch, command, gap
):
    file, out = tmp_path / "letters.txt", tmp_path / "out"
    file.write_text(gap.join([f"Herr {NAME} kam."] * 30 + TEXTS), "utf-8")
    start = ("tokenizer", command, *[bert] * (command == "extend"), file)
    refusal = cli(*start, "--out", out).stderr
    assert "letters.txt counts as one document" in refusal
    assert not (out / "tokenizer.json").exists()
    assert cli(*start, "--out", out, "--format", "lines").code == 0
    assert NAME in auto(out).get_vocab()  # The user has said that 30 documents hold it.

    monkeypatch.setattr("geistmed.data.reading.MAX_LETTER_BYTES", 100)  # Its size splits it.
    assert cli(*start, corpus, "--out", out, "--overwrite").code == 0
    assert NAME not in auto(out).get_vocab()


def test_rare_names_with_a_common_part_stay_out(kind, tmp_path):
    """A trainer's `min_frequency` counts pairs, and would learn that part."""
    names = [f"{NAME}{ending}" for ending in ("en", "er", "ner", "s")] * 19
    file = write(tmp_path / "corpus.jsonl", TEXTS + names)
    out = train_tokenizer(TrainTokenizerSettings([file], tmp_path / "out", kind)).out
    assert not [piece for piece in auto(out).get_vocab() if "kirch" in piece or "Wend" in piece]


def test_a_character_needs_three_occurrences(tmp_path):
    file = write(tmp_path / "corpus.jsonl", [*TEXTS, "aø eø", "aå eå iå"])
    tokenizer = auto(train_tokenizer(TrainTokenizerSettings([file], tmp_path / "out")).out)
    assert tokenizer.tokenize("ø åå") == ["[UNK]", "å", "##å"]


def test_a_trained_tokenizer_is_cased_repeatable_and_pretrains(cli, kind, corpus, tmp_path):
    size = {"wordpiece": 200, "bpe": 350}[kind]
    for name in ("one", "two"):
        options = ("--out", tmp_path / name, "--kind", kind, "--vocab-size", size, "--json")
        assert cli("tokenizer", "train", corpus, *options).json["vocab_size"] == size
    stock, ours = auto(tmp_path / "one"), load_tokenizer(locate(tmp_path / "two"))
    text = "Die Übelkeit der Patientin"
    ids = stock(unicodedata.normalize("NFD", text)).input_ids
    assert (len(stock), stock.get_vocab()) == (size, ours.get_vocab())
    assert ids == ours(text).input_ids
    assert (ids[0], ids[-1]) == (stock.cls_token_id, stock.sep_token_id)
    assert stock.decode(ids[1:-1]) == text
    assert stock(f"Die {stock.mask_token}").input_ids == [*ids[:2], stock.mask_token_id, ids[-1]]

    small = {"steps": 1, "batch_size": 2, "max_length": 32, "from_scratch": "tiny"}
    out = pretrain(PretrainSettings(tmp_path / "one", [corpus], tmp_path / "model", **small)).out
    assert auto(out)(text).input_ids == ids


def test_training_is_as_good_as_the_stock_trainer(kind, shared_data, tmp_path):
    file = shared_data / "grascco/train.jsonl"
    texts = [document.text for document in read_corpus(file)]
    everything = {"min_word_count": 1, "min_character_count": 1}
    ours = train_tokenizer(TrainTokenizerSettings([file], tmp_path, kind, 2000, **everything))
    if kind == "bpe":
        stock = tokenizers.ByteLevelBPETokenizer()
    else:
        stock = tokenizers.BertWordPieceTokenizer(lowercase=False)
    stock.train_from_iterator(texts, vocab_size=2000, show_progress=False)
    tokens = sum(map(len, stock.encode_batch(texts, add_special_tokens=False)))
    assert ours.fertility == pytest.approx(tokens / 28_796, rel=0.01)


def test_new_pieces_are_subwords_and_old_ids_stay(model, corpus, tmp_path):
    old = auto(model)
    old.add_tokens(["<Befund>"])
    old.save_pretrained(model)
    stock = transformers.AutoModelForMaskedLM.from_pretrained(model)
    stock.resize_token_embeddings(len(old), mean_resizing=False)
    stock.save_pretrained(model)

    result = extend_tokenizer(ExtendTokenizerSettings(model, [corpus], tmp_path / "out"))
    new = auto(result.out)
    assert old.get_vocab().items() <= new.get_vocab().items()
    assert new.get_added_vocab() == old.get_added_vocab()
    assert len(new) == result.vocab_size == len(old) + result.added
    assert len(new.tokenize(" Pankreatitis µg")) == 2
    longer = new(" Pankreatitisschub", add_special_tokens=False)
    assert len(longer.input_ids) > 1
    assert set(longer.word_ids()) == {0}


@pytest.mark.parametrize("is_tied", [True, False])
def test_a_new_row_is_the_mean_of_those_it_replaces(kind, is_tied, corpus, tmp_path):
    model = tiny.save_source(tmp_path / "model", FAMILIES[kind], tie_word_embeddings=is_tied)
    old = transformers.AutoModelForMaskedLM.from_pretrained(model)
    torch.nn.init.normal_(old.get_output_embeddings().bias)
    old.save_pretrained(model)
    out = extend_tokenizer(ExtendTokenizerSettings(model, [corpus], tmp_path / "out")).out
    new = transformers.AutoModelForMaskedLM.from_pretrained(out)

    parts, [piece] = (auto(one)(" Pankreatitis").input_ids[1:-1] for one in (model, out))
    tables = (
        [one.get_input_embeddings().weight, *one.get_output_embeddings().parameters()]
        for one in (old, new)
    )
    for before, after in zip(*tables, strict=True):
        assert torch.equal(after[: len(before)], before)
        torch.testing.assert_close(after[piece], before[parts].mean(dim=0))


@pytest.mark.parametrize("head", ["", "ForPreTraining", "ForTokenClassification"])
def test_trained_weights_are_kept_and_none_is_made_up(head, corpus, tmp_path):
    model = tiny.save_source(tmp_path / "model", auto_class=f"AutoModel{head}")
    out = extend_tokenizer(ExtendTokenizerSettings(model, [corpus], tmp_path / "out")).out
    old, new = (load_file(folder / "model.safetensors") for folder in (model, out))
    assert new.keys() == {key for key in old if "seq_relationship" not in key}
    assert all(torch.equal(value[: len(old[key])], old[key]) for key, value in new.items())


def test_an_extended_model_converts_pretrains_and_reloads(cli, model, corpus, tmp_path):
    out = tmp_path / "out"
    result = cli("tokenizer", "extend", model, corpus, "--out", out, "--pieces", 20, "--json").json
    before, after = fertility(FertilitySettings([corpus], [model, out])).tokenizers
    assert result["added"] == 20
    assert after.fertility < before.fertility
    step = json.loads((out / "geistmed.json").read_text())["steps"][-1]
    wanted = {"fertility_before": before.fertility, "fertility_after": after.fertility}
    assert (step["command"], step["metrics"]) == ("tokenizer extend", wanted)
    assert wanted.items() <= result.items()

    long = geistmed.convert(geistmed.ConvertSettings(out, tmp_path / "long", "longformer", 64)).out
    again = extend_tokenizer(ExtendTokenizerSettings(long, [corpus], tmp_path / "again", 5)).out
    small = {"steps": 1, "batch_size": 2, "max_length": 64}
    trained = pretrain(PretrainSettings(again, [corpus], tmp_path / "trained", **small)).out
    reloaded, tokenizer = transformers.AutoModelForMaskedLM.from_pretrained(trained), auto(trained)
    logits = reloaded(**tokenizer(TEXTS[-1], return_tensors="pt")).logits
    assert logits.shape[-1] == len(tokenizer) == result["vocab_size"] + 5
    assert logits.isfinite().all()
    for name in ("README.md", "geistmed.json"):
        published = (again / name).read_text()
        assert "Pankreatitis" not in published
        assert tmp_path.name not in published


def test_an_extended_model_keeps_its_tasks_own_files(corpus, tmp_path):
    stored = Path(__file__).parents[1] / "stored" / "1" / "predictors.tar.xz"
    shutil.unpack_archive(stored, tmp_path, filter="data")
    model = tmp_path / "coding"
    out = extend_tokenizer(ExtendTokenizerSettings(model, corpus, tmp_path / "out", 5)).out
    before, after = (geistmed.Predictor(folder)("Knie").scores for folder in (model, out))
    assert after == before


def test_mistakes_are_explained_and_leave_nothing(cli, bert, corpus, tmp_path):
    few = write(tmp_path / "few.jsonl", tiny.SENTENCES)
    known = write(tmp_path / "known.jsonl", ["Lunge"] * 20)
    unigram = tiny.save_source(tmp_path / "unigram", "xlm-roberta")
    for arguments, message in [
        (("train", few), "No word of the corpus is shared by 20 documents"),
        (("train", corpus, "--kind", "unigram"), "wordpiece or bpe"),
        (("train", corpus, "--vocab-size", 30), "Raise --vocab-size"),
        (("train", corpus, "--min-word-count", 0), "must be above 0"),
        (("train", corpus, tmp_path / "absent.txt"), "absent.txt"),
        (("extend", unigram, corpus), "cannot be extended"),
        (("extend", bert, known), "nothing to add"),
        (("extend", bert, corpus, "--pieces", 0), "must be above 0"),
    ]:
        outcome = cli("tokenizer", *arguments, "--out", tmp_path / "out")
        assert outcome.code == 1
        assert message in outcome.stderr
        assert not (tmp_path / "out").exists()


def test_the_input_model_is_never_overwritten(cli, model, corpus):
    before = {file: file.read_bytes() for file in model.iterdir()}
    outcome = cli("tokenizer", "extend", model, corpus, "--out", model, "--overwrite")
    assert "also an input" in outcome.stderr
    assert {file: file.read_bytes() for file in model.iterdir()} == before


def test_fewer_pieces_than_asked_for_cause_a_warning(cli, corpus, tmp_path):
    outcome = cli("tokenizer", "train", corpus, "--out", tmp_path / "out")
    assert "of the 30,000 pieces asked for" in outcome.stderr


@pytest.mark.real
def test_extending_gbert_lowers_held_out_fertility(shared_data, tmp_path):
    source, folder = "deepset/gbert-base", shared_data / "clef-icd10"
    out = extend_tokenizer(ExtendTokenizerSettings(source, [folder / "train.jsonl"], tmp_path)).out
    before, after = fertility(FertilitySettings([folder / "dev.jsonl"], [source, out])).tokenizers
    assert after.fertility <= 0.95 * before.fertility

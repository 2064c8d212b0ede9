"""An encoder that transformers opens either works, or is refused before any long work."""

import pytest
import torch
import transformers
from torch.testing import assert_close

import geistmed
from geistmed import GeistmedError
from geistmed.finetuning.learners.loop import FinetuneJob
from geistmed.hub.locate import locate
from geistmed.hub.models import load_config, load_model
from geistmed.training import hardware
from geistmed.training.batches import model_inputs
from geistmed.training.hardware import Hardware
from tests import tiny
from tests.finetuning import toy

TAGGER = "AutoModelForTokenClassification"
MARKS = {"bos_token_id": 0, "eos_token_id": 2}
NARROW = {"embedding_size": 16}
COMMON = {
    "albert": NARROW,
    "convbert": NARROW,
    "deberta-v2": {"relative_attention": True, "position_biased_input": False},
    "distilbert": {"hidden_dim": 64},
    "electra": NARROW,
    "eurobert": MARKS | {"mask_token_id": 4},
    "longformer": {"attention_window": 8},
    # As in the configs of mmBERT and Ettin.
    "modernbert": MARKS
    | {"cls_token_id": 0, "sep_token_id": 2, "position_embedding_type": "sans_pos"},
    "nystromformer": {"conv_kernel_size": 5},  # with exact attention
    "xlm-roberta": {},
}
RARE = {
    "big_bird": {"block_size": 2, "num_random_blocks": 1},
    "camembert": {},
    "data2vec-text": {},
    "deberta": {},
    "ernie": {},
    "flaubert": {"pad_index": 1},
    "fnet": {},
    "gte": {},
    "jina_embeddings_v3": {},
    "luke": {"entity_vocab_size": 4, "entity_emb_size": 8},
    "megatron-bert": {},
    "mobilebert": NARROW | {"intra_bottleneck_size": 16, "num_feedforward_networks": 2},
    "mpnet": {},
    "nomic_bert": {},
    "rembert": {"input_embedding_size": 16, "output_embedding_size": 16},
    "roberta-prelayernorm": {},
    "roformer": {},
    "squeezebert": {"embedding_size": 32},
    "xlm": {"pad_index": 1},
    "xlm-roberta-xl": {},
    "xmod": {"default_language": "en_XX"},
}
QUICK = ("convbert", "eurobert", "modernbert", "nystromformer")
FP32_ONLY = ("deberta", "xmod")
APPROXIMATING = {"num_landmarks": 4, "segment_means_seq_len": 32, "conv_kernel_size": 5}


def quick_or_slow(kinds):
    return [pytest.param(kind, marks=() if kind in QUICK else pytest.mark.slow) for kind in kinds]


def source(folder, kind, auto_class="AutoModelForMaskedLM"):
    return tiny.save_source(folder / "source", kind, auto_class, **(COMMON | RARE)[kind])


def train(model, task, folder, **settings):
    given = {"train": toy.write(folder, "multilabel" if task == "coding" else task, "train", 8, 12)}
    return toy.train(model, task, folder, out=task, **given | {"augment": False} | settings).out


@pytest.mark.parametrize("kind", quick_or_slow(COMMON | RARE))
def test_a_tagger_trains_and_predicts_on_a_cpu_with_bf16(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "cpu_has_bf16", lambda: True)
    monkeypatch.setattr(hardware, "MIN_BF16_WIDTH", 0)
    out = train(source(tmp_path, kind), "ner", tmp_path, augment=True)
    assert ("bfloat16" in toy.last_step(out)["hardware"]) == (kind not in FP32_ONLY)
    assert geistmed.Predictor(out)(tiny.text(8)).entities is not None


@pytest.mark.slow
@pytest.mark.parametrize("kind", COMMON | RARE)
def test_the_other_ways_of_training(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(Hardware, "training_tokens", lambda *_: 40)  # so it recomputes if it can
    model = source(tmp_path, kind)
    for task, lora in (("multilabel", kind != "squeezebert"), ("coding", False)):
        out = train(model, task, tmp_path, lora=lora, augment=True)
        assert geistmed.Predictor(out)(tiny.text(8)).scores
    corpus = [tiny.text(3, seed) for seed in range(4)]
    geistmed.pretrain(geistmed.PretrainSettings(model, corpus, tmp_path / "adapted", steps=1))


@pytest.mark.parametrize("kind", quick_or_slow(COMMON))
def test_a_padded_row_gets_what_the_stock_class_gives_it_alone(kind, tmp_path):
    fields = COMMON[kind] | {"initializer_range": 0.3}
    located = locate(tiny.save_source(tmp_path, kind, TAGGER, **fields))
    ours, _ = load_model(located, load_config(located), TAGGER)
    stock = getattr(transformers, TAGGER).from_pretrained(tmp_path)
    row = torch.arange(5, 14)[None]
    marked = {"global_attention_mask": torch.eye(1, 9).long()} if kind == "longformer" else {}
    batch = model_inputs([row[0].tolist(), list(range(5, 25))], ours.config.pad_token_id)
    assert_close(ours(**batch).logits[:1, :9], stock(row, **marked).logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("kind", "fields", "settings", "message"),
    [
        ("nystromformer", APPROXIMATING, {}, "exactly 32 tokens. Run `geistmed convert`"),
        ("bert", {"position_embedding_type": "alibi"}, {}, "relative positions"),
        ("xmod", {}, {}, "cannot read a batch of plain text .*language"),
        ("bert-generation", {}, {}, "transformers has no AutoModelForTokenClassification"),
        ("deberta", {}, {"precision": "bf16"}, "does not run in bf16"),
        ("squeezebert", RARE["squeezebert"], {"lora": True}, "no linear maps"),
    ],
)
def test_what_cannot_work_is_refused_before_training(
    kind, fields, settings, message, tmp_path, monkeypatch
):
    monkeypatch.setattr(FinetuneJob, "loss", lambda *_: pytest.fail("Training has begun."))
    model = tiny.save_source(tmp_path / "source", kind, "AutoModel", **fields)
    with pytest.raises(GeistmedError, match=message) as refusal:
        train(model, "ner", tmp_path, **settings)
    assert "\n" not in str(refusal.value)


def test_the_remedy_for_a_stock_nystromformer_works(tmp_path):
    model = tiny.save_source(tmp_path / "source", "nystromformer", **APPROXIMATING)
    converted = geistmed.convert(geistmed.ConvertSettings(model, tmp_path / "long", max_length=64))
    assert geistmed.Predictor(train(converted.out, "ner", tmp_path))(tiny.text(8)).text


def test_a_stock_longformer_is_sent_to_convert_before_any_tracing(tmp_path, cli):
    outcome = cli("export", source(tmp_path, "longformer"), tmp_path / "onnx", "--to", "onnx")
    assert outcome.code
    assert "geistmed convert" in outcome.stderr
    assert "Tracing" not in outcome.stderr


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*sorted(COMMON.keys() - {"longformer"}), "big_bird"])
def test_an_export_to_onnx_works_or_fails_in_a_few_lines(kind, tmp_path, cli):
    """An export is written only if it computes what the model does, on padded batches too."""
    tags = {"id2label": {0: "O", 1: "B-X", 2: "I-X"}}
    model = tiny.save_source(tmp_path / "source", kind, TAGGER, **(COMMON | RARE)[kind] | tags)
    outcome = cli("export", model, tmp_path / "onnx", "--to", "onnx")
    assert len((outcome.stdout + outcome.stderr).splitlines()) < 10
    assert outcome.code == 0 or kind not in COMMON, outcome.stderr

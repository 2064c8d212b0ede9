import json

import pytest
import torch
import transformers
from peft import PeftModel

from geistmed import plugins
from geistmed.training.hardware import Hardware
from geistmed.training.lora import add_lora
from tests import tiny
from tests.finetuning import toy

FAMILIES = ["farsight", "longformer", "nystromformer", "bert", "roberta"]


def long_data(folder, task):
    return {"train": toy.write(folder, task, "train", 8, length=70)}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("task", ["ner", "classify"])
def test_the_adapter_on_the_base_is_the_merged_model(start, tmp_path, task, family):
    base, auto = start(family), getattr(transformers, plugins.load("tasks", task).auto_class)
    settings = {"lora": True, "batch_size": 4, "lr": 0.02, **long_data(tmp_path, task)}
    out = toy.train(base, task, tmp_path, **settings).out
    merged = auto.from_pretrained(out)
    torch.manual_seed(123)  # whatever the base lacks is other than it was in training
    config = transformers.AutoConfig.from_pretrained(out / "adapter")
    adapted = PeftModel.from_pretrained(auto.from_pretrained(base, config=config), out / "adapter")

    length = tiny.SOURCE_LENGTH if family in tiny.FAMILIES else 150
    ids = torch.randint(5, 100, (2, length))
    logits = merged(input_ids=ids).logits
    torch.testing.assert_close(adapted(input_ids=ids).logits, logits, atol=1e-4, rtol=1e-4)
    assert adapted.config.id2label == merged.config.id2label
    assert any(name.endswith("null") for name in adapted.config.label2id)
    assert not any("lora" in name for name in toy.weights(out))
    if family == "longformer" and task == "classify":
        assert merged.bert.encoder.layer[0].attention.self.key_global.weight.abs().max() > 1e-3
    for file in (out / "adapter").glob("*.json"):
        assert str(base) not in json.dumps(json.loads(file.read_text()))


@pytest.mark.parametrize("family", ["longformer", "nystromformer"])
def test_every_adapter_gets_a_gradient_on_a_long_document(start, family):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(start(family))
    model = add_lora(model)
    model(input_ids=torch.randint(5, 100, (1, 150))).logits.square().sum().backward()
    # Each A starts with a gradient of zero, since its B does.
    trained = {n: p for n, p in model.named_parameters() if p.requires_grad and "lora_A" not in n}
    assert [name for name, p in trained.items() if p.grad is None or not p.grad.any()] == []
    own = ["query_global", "key_global", "value_global"] if family == "longformer" else ["gate"]
    for part in ("query", "key", "value", "pooler", "classifier", *own):
        assert any(f".{part}." in name for name in trained)


@pytest.mark.parametrize("family", ["longformer", "bert"])
def test_recomputed_activations_train_the_adapters_alike(
    start, tmp_path, monkeypatch, caplog, family
):
    settings = {"lora": True, "batch_size": 4, "micro_batch_size": 4}
    settings |= long_data(tmp_path, "classify")
    plain = toy.train(start(family), "classify", tmp_path, "plain", **settings)
    monkeypatch.setattr(Hardware, "training_tokens", lambda *_: 1)
    caplog.set_level("INFO", "geistmed")
    recomputed = toy.train(start(family), "classify", tmp_path, "recomputed", **settings)
    assert "Activations are recomputed" in caplog.text
    torch.testing.assert_close(toy.weights(recomputed.out), toy.weights(plain.out))
    name = "bert.encoder.layer.0.attention.self.query.weight"
    assert not torch.equal(toy.weights(recomputed.out)[name], toy.weights(start(family))[name])

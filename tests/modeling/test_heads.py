"""The models behave as transformers models do."""

import copy

import pytest
import torch
import transformers
from torch.testing import assert_close

from tests import tiny
from tests.modeling.models import batch, build, every_family

LENGTHS = [40, 7, 23, 12]


def examples(head):
    """A head's Auto class, config fields, and a batch with labels."""
    inputs, random = batch(LENGTHS), torch.Generator().manual_seed(0)
    ignored = (torch.rand(4, 40, generator=random) < 0.5) | (inputs["attention_mask"] == 0)
    classes = torch.tensor([0, 2, 1, 2])
    if head == "choice":
        choices = {name: torch.stack([x, x.roll(1, 0)], 1) for name, x in inputs.items()}
        return "AutoModelForMultipleChoice", {}, choices | {"labels": classes % 2}
    if head == "answers":
        positions = {
            "start_positions": classes,
            "end_positions": classes + torch.tensor([50, 1, 2, 3]),
        }
        return "AutoModelForQuestionAnswering", {}, inputs | positions
    auto_class, count, labels = {
        "masked": ("MaskedLM", 2, inputs["input_ids"].masked_fill(ignored, -100)),
        "tokens": ("TokenClassification", 3, (inputs["input_ids"] % 3).masked_fill(ignored, -100)),
        "single": ("SequenceClassification", 3, classes),
        "multi": ("SequenceClassification", 3, torch.rand(4, 3, generator=random).round()),
        "regression": ("SequenceClassification", 1, classes.float()),
    }[head]
    return f"AutoModelFor{auto_class}", {"num_labels": count}, inputs | {"labels": labels}


every_head = pytest.mark.parametrize(
    "head", ["masked", "tokens", "single", "multi", "regression", "answers", "choice"]
)


@every_head
def test_accumulation_under_the_stock_trainer_changes_nothing(head, tmp_path):
    auto_class, fields, inputs = examples(head)
    rows = [{name: value[row] for name, value in inputs.items()} for row in range(4)]
    start, results = build("longformer", auto_class, **fields), []
    for size in (4, 1):
        arguments = transformers.TrainingArguments(
            tmp_path,
            per_device_train_batch_size=size,
            gradient_accumulation_steps=4 // size,
            max_steps=1,
            optim="sgd",
            learning_rate=1.0,
            max_grad_norm=0,
            save_strategy="no",
            use_cpu=True,
        )
        model = copy.deepcopy(start)
        loss = transformers.Trainer(model, arguments, train_dataset=rows).train().training_loss
        results.append((loss, model.state_dict()))
    assert results[0][0] == pytest.approx(start(**inputs).loss.item(), rel=1e-5)
    assert results[0][0] == pytest.approx(results[1][0], rel=1e-5)
    assert_close(results[0][1], results[1][1], atol=1e-5, rtol=1e-4)
    assert not torch.equal(
        model.bert.embeddings.LayerNorm.bias, start.bert.embeddings.LayerNorm.bias
    )


@every_family
@every_head
def test_save_and_load_give_the_same_outputs(family, head, tmp_path):
    auto_class, fields, inputs = examples(head)
    model = build(family, auto_class, **fields)
    model.save_pretrained(tmp_path)
    loaded = getattr(transformers, auto_class).from_pretrained(tmp_path)
    assert_close(loaded(**inputs, return_dict=False), model(**inputs).to_tuple(), rtol=0, atol=0)


@every_family
def test_a_new_head_is_initialised_and_the_encoder_is_kept(family, tmp_path):
    model = build(family, add_pooler=False)
    model.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path)
    assert_close(loaded.bert(**batch(LENGTHS))[0], model(**batch(LENGTHS))[0])
    for layer in (loaded.classifier, loaded.bert.pooler.dense):
        assert 0.01 < layer.weight.std() < 0.03
        assert not layer.bias.any()


def test_the_masked_head_runs_on_masked_positions_only_while_training():
    auto_class, _, inputs = examples("masked")
    model, masked = build("longformer", auto_class), inputs["labels"] != -100
    whole, few = model(**inputs), model.train()(**inputs)
    assert whole.logits.shape == (4, 40, 50)
    assert_close(few.logits, whole.logits[masked])
    assert_close(few.loss, whole.loss)


@every_family
def test_hidden_states_and_embeddings_as_input(family):
    model, inputs = build(family), batch(LENGTHS)
    result = model(**inputs, output_hidden_states=True)
    assert [state.shape for state in result.hidden_states] == [(4, 40, 16)] * 3
    assert_close(result.hidden_states[-1], result.last_hidden_state)
    embedded = model.get_input_embeddings()(inputs.pop("input_ids"))
    assert_close(model(inputs_embeds=embedded, **inputs)[0], result.last_hidden_state)


@every_family
def test_activation_checkpointing_gives_the_same_gradients(family):
    auto_class, fields, inputs = examples("tokens")
    plain, checkpointed = (build(family, auto_class, **fields).train() for _ in range(2))
    checkpointed.gradient_checkpointing_enable()
    runs = []
    checkpointed.bert.encoder.layer[0].attention.register_forward_hook(lambda *_: runs.append(1))
    for model in (plain, checkpointed):
        model(**inputs).loss.backward()
    assert len(runs) == 2
    assert_close(*({n: p.grad for n, p in m.named_parameters()} for m in (plain, checkpointed)))


@every_family
def test_resizing_keeps_the_old_logits_and_the_tie(family, tmp_path):
    model, inputs = build(family, "AutoModelForMaskedLM"), batch(LENGTHS)
    before = model(**inputs).logits
    model.resize_token_embeddings(57)
    model.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForMaskedLM.from_pretrained(tmp_path)
    assert loaded.get_output_embeddings().weight is loaded.get_input_embeddings().weight
    after = loaded(**inputs).logits
    assert after.shape[-1] == 57
    assert_close(after[..., :50], before)


@every_family
@pytest.mark.parametrize("autocast", [True, False])
def test_bf16_is_close_to_fp32(family, autocast):
    auto_class, fields, inputs = examples("tokens")
    model = build(family, auto_class, **fields)
    exact = model(**inputs).logits
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        result = (model if autocast else model.bfloat16())(**inputs)
    result.loss.backward()
    assert result.logits.dtype == torch.bfloat16
    assert_close(result.logits.float(), exact, atol=0.08, rtol=0)
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)


@every_family
def test_stock_peft_adapts_and_merges(family):
    import peft

    auto_class, fields, inputs = examples("single")
    targets = r".*\.(query|key|value)(_global)?"
    lora = peft.LoraConfig(task_type="SEQ_CLS", target_modules=targets, init_lora_weights=False)
    model = peft.get_peft_model(build(family, auto_class, **fields), lora).eval()
    result = model(**inputs)
    result.loss.backward()
    assert all(p.grad.any() for name, p in model.named_parameters() if "lora_" in name)
    assert_close(model.merge_and_unload()(**inputs).logits, result.logits)


@every_family
def test_the_pipelines_read_a_long_text(family, tmp_path):
    tokenizer, text = tiny.tokenizer(), tiny.text(6) + " Der [MASK] ist gut"
    inputs = tokenizer(text, return_tensors="pt")
    assert inputs["input_ids"].shape[1] > 50

    def run(task, auto_class, **options):
        model = build(family, auto_class, vocab_size=len(tokenizer))
        model.save_pretrained(tmp_path / task)
        tokenizer.save_pretrained(tmp_path / task)
        pipeline = transformers.pipeline(task, str(tmp_path / task), device="cpu")
        return pipeline(text, **options), model(**inputs)[0][0]

    found, logits = run("fill-mask", "AutoModelForMaskedLM")
    assert found[0]["token"] == logits[inputs["input_ids"][0] == tokenizer.mask_token_id].argmax()
    found, hidden = run("feature-extraction", "AutoModel")
    assert_close(torch.tensor(found[0]), hidden)
    found, logits = run("text-classification", "AutoModelForSequenceClassification")
    assert found[0]["score"] == pytest.approx(logits.softmax(-1).max().item())
    found, logits = run("token-classification", "AutoModelForTokenClassification")
    assert [one["entity"] for one in found] == [f"LABEL_{i}" for i in logits[1:-1].argmax(-1)]


@every_family
def test_input_past_the_length_names_both_numbers(family):
    with pytest.raises(ValueError, match=r"201 tokens.*at most 200"):
        build(family)(**batch([201]))

"""LoRA: train adapters, then save them and the merged model."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from geistmed.errors import GeistmedError
from geistmed.hub.models import encoder_layers
from geistmed.modeling.attention import SelfAttention

RANK = 16


def add_lora(model: Any, fresh: Collection[str] = (), new_tokens: Sequence[int] = ()) -> Any:
    """Adapt every linear map of the encoder's layers, and train whole what starts untrained.

    That is a task's head, the `fresh` weights of a masked-word head, the rows of `new_tokens`,
    and what a long family adds to the source's attention.
    """
    from peft import LoraConfig, get_peft_model

    names = {module: name for name, module in model.named_modules()}
    in_layers = [module for layer in encoder_layers(model) for module in layer.modules()]
    adapted = [names[module] for module in in_layers if isinstance(module, nn.Linear)]
    if not adapted:
        raise GeistmedError("This encoder's layers have no linear maps to adapt. Omit --lora.")
    trained_whole = [
        part
        for module in in_layers
        if isinstance(module, SelfAttention)
        for part in module.children()
        if not isinstance(part, nn.Linear)
    ]
    if (decoder := model.get_output_embeddings()) is None:
        heads = (part for part in model.children() if part is not model.base_model)
        trained_whole += [head for head in heads if list(head.parameters())]
        pooler = getattr(model.base_model, "pooler", None)
        if pooler and type(model).__name__.endswith("ForSequenceClassification"):
            trained_whole.append(pooler)
    else:  # a copy of the decoder would lose its tie to the embeddings
        untrained = (module for module, name in names.items() if f"{name}.weight" in fresh)
        trained_whole += [module for module in untrained if module is not decoder]
    config = LoraConfig(
        r=RANK,
        lora_alpha=2 * RANK,
        target_modules=adapted,
        modules_to_save=[names[module] for module in trained_whole],
        bias="all" if fresh else "none",  # which reaches that decoder's
        trainable_token_indices=list(new_tokens) or None,
    )
    return get_peft_model(model, config)


def save_adapter(model: Any, folder: Path, base_model: str | None) -> Any:
    """Write `adapter/` and return the merged model. `base_model` is a Hub id, never a path."""
    adapter = folder / "adapter"
    model.save_pretrained(adapter, save_embedding_layers=False)
    (adapter / "README.md").unlink(missing_ok=True)  # peft's blank card, with the local path
    settings = model.peft_config["default"]
    settings.base_model_name_or_path, settings.inference_mode = base_model, True
    settings.save_pretrained(adapter)
    model.config.to_json_file(adapter / "config.json")  # peft does not keep the label names
    return model.merge_and_unload()

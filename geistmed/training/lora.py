"""LoRA: train adapters, then save them and the merged model."""

from pathlib import Path
from typing import Any

from torch import nn

RANK = 16
# Small modules that may start untrained, and are therefore trained whole.
WHOLE = ("classifier", "gate", "conv", "far_bias")


def add_lora(model: Any) -> Any:
    """Adapt every linear map of the encoder's layers, the global projections among them."""
    from peft import LoraConfig, get_peft_model

    modules = dict(model.named_modules())
    linear = {n for n, m in modules.items() if isinstance(m, nn.Linear) and ".layer." in n}
    endings = "|".join(sorted({name.rpartition(".")[2] for name in linear}))
    reads_pooler = type(model).__name__.endswith("ForSequenceClassification")
    whole = {*WHOLE, "pooler"} if reads_pooler else set(WHOLE)
    config = LoraConfig(
        r=RANK,
        lora_alpha=2 * RANK,
        target_modules=rf".*\.layer\.\d+\..*\.({endings})",
        modules_to_save=sorted(whole & {name.rpartition(".")[2] for name in modules}),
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

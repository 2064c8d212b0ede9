"""The model card, as a function of the history."""

import re
from importlib.resources import files
from pathlib import Path

from huggingface_hub import ModelCard, ModelCardData
from jinja2 import Environment, StrictUndefined

from geistmed.cards.history import History

PIPELINES = {
    "ForMaskedLM": "fill-mask",
    "ForSequenceClassification": "text-classification",
    "ForTokenClassification": "token-classification",
    "Model": "feature-extraction",
}


def plain(value: object) -> str:
    """A value as Markdown that renders as just that text, in a table too."""
    if isinstance(value, float):
        return f"{value:.4g}"
    text = " ".join(str(value).split())
    return re.sub(r"[&<>|\\`*\[\]{}~$#]|\b_|_\b", lambda match: f"&#{ord(match[0])};", text)


def write_card(folder: Path, history: History) -> None:
    tags = (tag for ending, tag in PIPELINES.items() if history.model_class.endswith(ending))
    pipeline = next(tags, None)
    metadata = ModelCardData(
        language=history.language or None,
        license=history.license,
        base_model=history.base_model,
        library_name="transformers",
        pipeline_tag=pipeline,
        tags=["geistmed"],
    )
    templates = Environment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    templates.filters["plain"] = plain
    source = files("geistmed.cards").joinpath("templates/card.md.jinja").read_text("utf-8")
    body = templates.from_string(source).render(history=history, pipeline=pipeline)
    ModelCard(f"---\n{metadata.to_yaml()}\n---\n\n{body}").save(folder / "README.md")

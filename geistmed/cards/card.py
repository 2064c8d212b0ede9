"""The model card, which is a function of the history."""

import re
from pathlib import Path
from typing import Any

import huggingface_hub

from geistmed.cards import plot, readme, results
from geistmed.cards.history import History
from geistmed.cards.readme import Readme
from geistmed.cards.templating import render
from geistmed.cards.usage import PLACEHOLDER, Usage
from geistmed.outputs import staged_file

# A paper is cited if its pattern matches the model's class, an ancestor, its source or a recipe.
PAPERS = {
    "^deepset/gbert": "Chan, Schweter and Möller (2020). [German's Next Language Model]"
    "(https://aclanthology.org/2020.coling-main.598).",
    "^germedbert/|^medbert": "Bressem et al. (2024). [medBERT.de: A Comprehensive German BERT "
    "Model for the Medical Domain](https://doi.org/10.1016/j.eswa.2023.121598).",
    "geistbert": "Scheible-Schmitt and Frei (2025). [GeistBERT: Breathing Life into German NLP]"
    "(https://arxiv.org/abs/2506.11903).",
    "^bert$|^bertfor|^bertmodel": "Devlin et al. (2019). [BERT: Pre-training of Deep Bidirectional "
    "Transformers for Language Understanding](https://www.aclweb.org/anthology/N19-1423).",
    "^roberta": "Liu et al. (2019). [RoBERTa: A Robustly Optimized BERT Pretraining Approach]"
    "(https://arxiv.org/abs/1907.11692).",
    "longformer": "Beltagy, Peters and Cohan (2020). [Longformer: The Long-Document Transformer]"
    "(https://arxiv.org/abs/2004.05150).",
    "nystromformer": "Xiong et al. (2021). [Nyströmformer: A Nyström-Based Algorithm for "
    "Approximating Self-Attention](https://arxiv.org/abs/2102.03902).",
    "^lora$": "Hu et al. (2021). [LoRA: Low-Rank Adaptation of Large Language Models]"
    "(https://arxiv.org/abs/2106.09685).",
}


def citations(history: History) -> list[str]:
    """Return the references for a model's card, as Markdown."""
    names = [history.model_class, *(ancestor.hub_id for ancestor in history.ancestors)]
    for step in history.steps:
        names += [str(step.settings.get(key)) for key in ("source_type", "recipe")]
        names += ["lora"] if step.settings.get("lora") else []
    return [
        paper
        for pattern, paper in PAPERS.items()
        if any(re.search(pattern, name, re.IGNORECASE) for name in names)
    ]


TERMS = ("license", "license_name", "license_link", "language")


def render_card(history: History, present: Readme) -> str:
    """Return README.md for this history, with whatever the user wrote into the `present` one."""
    usage, scored = Usage.of(history), results.scored_step(history)
    text = render(
        "card.md.jinja",
        history=history,
        usage=usage,
        title=history.repo_id.rpartition("/")[2] if history.repo_id else usage.kind.capitalize(),
        placeholder=PLACEHOLDER,
        is_quantized=_relation(history) == "quantized",
        headline=results.headline_table(history, usage.main_scores),
        remarks=results.remarks(history),
        scored=scored,
        score_tables=results.score_tables(scored) if scored else [],
        benchmark_table=results.benchmark_table(history.benchmark),
        plotted=plot.plotted_step(history),
        citations=citations(history),
    )
    # The history has adopted the user's terms, and an option may have changed them since.
    return present.rewritten(_metadata(history, usage), text, overrule=TERMS)


def read_card(folder: Path) -> tuple[History, Readme]:
    """Read a model's card, and its history with the licence and language that the card states."""
    history, present = History.read(folder), Readme.read(folder)
    history.adopt_terms(present.metadata)
    history.forget_paths()
    return history, present


def write_card(folder: Path, history: History, text: str | None = None) -> None:
    """Write the history, the card and the plot. What the user wrote into the card stays."""
    text = text or render_card(history, Readme.read(folder))
    history.write(folder)
    for name, content in history.inherited_files.items():
        with staged_file(folder / name) as stream:
            stream.buffer.write(content)
    with staged_file(folder / readme.FILE_NAME) as stream:
        stream.write(text)
    if step := plot.plotted_step(history):
        with staged_file(folder / plot.FILE_NAME) as stream:
            stream.buffer.write(plot.draw(step))


def _relation(history: History) -> str | None:
    """Return the Hub's word for how a model stems from its base model."""
    if not history.base_model:
        return None
    steps = history.steps_since_base_model
    is_only_exported = all(step.command == "export" for step in steps)
    if is_only_exported and any(step.settings.get("int8") for step in steps):
        return "quantized"
    return "finetune"  # Also after LoRA, since the repo's weights are the merged ones.


def _metadata(history: History, usage: Usage) -> dict[str, Any]:
    trained_on = [data for step in history.steps for data in step.data if data.role == "train"]
    architectures = [step.settings.get("architecture") for step in history.steps]
    int8 = ["int8" for step in history.steps if step.settings.get("int8")]
    tags = ["geistmed", *architectures, history.task, history.runtime, *int8]
    scores = _eval_results(history, usage.pipeline)
    terms: dict[str, Any] = {term: getattr(history, term) or None for term in TERMS}
    return huggingface_hub.ModelCardData(
        **terms,
        base_model=history.base_model,
        base_model_relation=_relation(history),
        # For transformers, the Hub would offer a call of `pipeline` on its own.
        library_name="geistmed" if history.runtime or history.task else "transformers",
        pipeline_tag=usage.category,
        inference=None if usage.runs_in_pipeline else False,
        tags=[tag for tag in tags if tag],
        datasets=list(dict.fromkeys(data.hub_id for data in trained_on if data.hub_id)) or None,
        model_name=(history.repo_id or history.model_class or usage.kind) if scores else None,
        eval_results=scores or None,
        widget=[{"text": usage.widget_text}] if usage.widget_text else None,
    ).to_dict()


def _eval_results(history: History, pipeline: str) -> list[Any]:
    """Return only scores of these very weights. An export computes slightly other results."""
    step = results.scored_step(history)
    if not step or step is not history.steps[-1] or not (data := results.scored_data(step)):
        return []
    return [
        huggingface_hub.EvalResult(
            task_type=pipeline,
            dataset_type=data.hub_id or "unknown",
            dataset_name=data.name,
            dataset_split=data.role,
            metric_type=key,
            metric_value=round(value, 4),
        )
        for key, value in results.numbers(step.metrics).items()
        if isinstance(value, float)
    ]

"""A problem for each task that a tiny model can learn, and short ways to train on it."""

import json
import random

from safetensors.torch import load_file

import geistmed
from geistmed.finetuning.finetune import finetune
from geistmed.finetuning.settings import FinetuneSettings
from tests import tiny

TASKS = ("ner", "classify", "multilabel", "nli")
FILLER = ["Die", "Der", "ist", "und", "eine", "wurde", "gut", "oder"]
# Labels that a careless reader would turn into a number or a missing value.
SIGNS = {"Knie": "007", "Lunge": "null", "Wunde": "NA"}


def row(task, rng, length=4):
    words = rng.choices(FILLER, k=length)
    if task == "nli":
        sign = rng.choice(list(SIGNS))
        return {"text": " ".join(words), "text_pair": f"Die {sign}", "label": SIGNS[sign]}
    signs = rng.sample(list(SIGNS), 1 if task == "classify" else rng.randint(0, 2))
    for sign in signs:
        words.insert(rng.randint(0, len(words)), sign)
    text = " ".join(words)
    spans = [
        {"start": text.index(x), "end": text.index(x) + len(x), "label": SIGNS[x]} for x in signs
    ]
    labels = sorted(SIGNS[sign] for sign in signs)
    if task == "ner":
        return {"text": text, "entities": spans}
    return {"text": text} | ({"label": labels[0]} if task == "classify" else {"labels": labels})


def write(folder, task, name, count, length=4):
    rng = random.Random(name)
    return tiny.write_jsonl(
        folder / f"{name}.jsonl", [row(task, rng, length) for _ in range(count)]
    )


def data(folder, task, train=64):
    sizes = {"train": train, "dev": 16, "test": 24}
    return {name: write(folder, task, name, count) for name, count in sizes.items()}


def source(folder, family="bert", **fields):
    """With weights large enough for one token's meaning to reach another, as pretraining does."""
    own = {
        "initializer_range": 0.2,
        "num_attention_heads": 4,
        "hidden_dropout_prob": 0.0,
        "num_hidden_layers": 1,
    }
    return tiny.save_source(folder, family, **own | fields)


def long_source(folder, to="longformer", **fields):
    settings = geistmed.ConvertSettings(source(folder / "short", **fields), folder / to, to, 256)
    return geistmed.convert(settings).out


def train(model, task, folder, out="out", **settings):
    """A run of a few steps, unless the settings say otherwise."""
    given = {"epochs": 1, "batch_size": 16, "lr": 3e-3, "device": "cpu"}
    files = {} if "train" in settings else data(folder, task)
    return finetune(FinetuneSettings(model, task, out=folder / out, **files | given | settings))


def learn(model, task, folder, **settings):
    is_slow = task in ("multilabel", "ner") or settings["lora"]  # a tagger's embeddings are frozen
    given = {"epochs": 15 if is_slow else 6, "batch_size": 32}
    return train(model, task, folder, **data(folder, task, 256) | given | settings)


def weights(folder):
    return load_file(folder / "model.safetensors")


def last_step(folder):
    return json.loads((folder / "geistmed.json").read_text())["steps"][-1]

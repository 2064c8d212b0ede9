"""A model with weights that are set by hand, and small helpers."""

import json
import math
from dataclasses import replace
from functools import cache

import torch
import transformers

from geistmed.clinical.ready_models import build
from geistmed.clinical.ready_models.marks import example_letters
from tests import tiny

BACKGROUND = 12  # the logit of "no entity" for a word that is not listed


def save_tagger(folder, words):
    """Saves a tagger that gives each word its label with its probability, and others none."""
    labels = sorted({label for label, _ in words.values()})
    tags = ["O", *(f"{prefix}-{label}" for label in labels for prefix in "BI")]
    auto = "AutoModelForTokenClassification"
    tiny.save_source(folder, auto_class=auto, id2label=dict(enumerate(tags)))
    model = getattr(transformers, auto).from_pretrained(folder)
    size = model.config.hidden_size
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.fill_(name.endswith("LayerNorm.weight"))
        model.classifier.bias[0] = BACKGROUND
        for number, (word, (label, probability)) in enumerate(words.items()):
            # LayerNorm scales a vector with one 1 and one -1 to the root of half its size.
            embedding = model.get_input_embeddings().weight[tiny.tokenizer().get_vocab()[word]]
            embedding[2 * number], embedding[2 * number + 1] = 1, -1
            logit = BACKGROUND + math.log(probability / (1 - probability))
            model.classifier.weight[tags.index(f"B-{label}"), 2 * number] = (
                logit / (size / 2) ** 0.5
            )
    model.save_pretrained(folder)
    return folder


def shorten_builds(monkeypatch):
    """Lets a ready model learn from one pass over four short letters."""
    monkeypatch.setattr(build, "example_letters", _shortest_letters)
    monkeypatch.setattr(build, "NARROW_WIDTH", 64)
    for name, recipe in build.RECIPES.items():
        short = {"on_encoder": recipe.on_encoder | {"epochs": 1}}
        short["narrow"] = recipe.narrow and recipe.narrow | {"epochs": 1}
        monkeypatch.setitem(build.RECIPES, name, replace(recipe, **short))


@cache
def _shortest_letters(layer):
    """The first is held out, and the last has all that the findings model relates."""
    letters = sorted(example_letters(layer), key=lambda letter: len(letter.text))
    full = (letter for letter in letters[3:] if len({link.label for link in letter.relations}) == 3)
    return [*letters[:3], next(full, letters[3])]


def read_rows(file):
    return [json.loads(line) for line in file.read_text("utf-8").splitlines()]

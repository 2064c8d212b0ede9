"""The files and tiny models that the features are timed on.

A letter is a seeded draw of labelled sentences from GPTNERMED, on which no code was tuned.
"""

import base64
import json
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import docx
import matplotlib
import torch
import transformers
from matplotlib.figure import Figure

import geistmed
from geistmed import Document
from geistmed.hub.locate import locate
from geistmed.hub.tokenizer import load_tokenizer

SENTENCES = 25  # in a letter, which then has about 1,900 characters
WIDTH = 32
ENDINGS = {"csv": ".csv", "excel": ".xlsx", "label-studio": ".json", "brat": "", "cas": ""}


@cache
def _sentences(data: Path) -> list[Document]:
    return list(geistmed.read_documents(data / "gptnermed" / "sentences.jsonl", task="ner"))


def _letter(name: str, sentences: Sequence[Document]) -> Document:
    text, entities = "", []
    for sentence in sentences:
        for entity in sentence.entities or ():
            shifted = replace(entity, start=entity.start + len(text), end=entity.end + len(text))
            entities.append(shifted)
        text += sentence.text + "\n"
    return Document(name, text, entities=tuple(entities))


def _write_lines(file: Path, rows: Iterable[dict[str, Any]]) -> Path:
    file.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), "utf-8")
    return file


def _tiny_encoder(folder: Path, tokenizer_name: str, layers: int) -> Path:
    if not folder.exists():
        tokenizer = load_tokenizer(locate(tokenizer_name, weights=False))
        sizes = {"hidden_size": WIDTH, "intermediate_size": 2 * WIDTH, "num_attention_heads": 2}
        config = transformers.BertConfig(
            vocab_size=len(tokenizer), num_hidden_layers=layers, **sizes
        )
        torch.manual_seed(0)
        transformers.BertForMaskedLM(config).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    return folder


@dataclass(frozen=True)
class Inputs:
    """The inputs of one size, each of which is made on its first use.

    Attributes:
        work: The folder for the inputs of all sizes.
        data: The folder of the public data sets.
        tokenizer: The tiny models' tokenizer.
        size: The number of letters, or else of layers or passes.
    """

    work: Path
    data: Path
    tokenizer: str
    size: int

    def _place(self, name: str) -> Path:
        return self.work / f"{self.size}-{name}"

    def _folder(self, name: str) -> Path:
        self._place(name).mkdir()
        return self._place(name)

    @property
    def out(self) -> Path:
        """The folder for what a run writes, which is emptied before each."""
        return self.work / "out"

    @cached_property
    def documents(self) -> list[Document]:
        draw = random.Random(self.size).choices
        return [_letter(str(n), draw(_sentences(self.data), k=SENTENCES)) for n in range(self.size)]

    @cached_property
    def letters(self) -> Path:
        return _write_lines(self._place("letters.jsonl"), map(Document.to_dict, self.documents))

    @cached_property
    def guesses(self) -> Path:
        """The letters without every fifth entity, as a system might predict them."""
        rows = [letter.to_dict() for letter in self.documents]
        for row in rows:
            del row["entities"][::5]
        return _write_lines(self._place("guesses.jsonl"), rows)

    @cached_property
    def classified(self) -> Path:
        """The letters, each with the label of its first entity as its class."""
        rows = (
            {"text": letter.text, "label": letter.entities[0].label}
            for letter in self.documents
            if letter.entities
        )
        return _write_lines(self._place("classified.jsonl"), rows)

    @cached_property
    def suite(self) -> Path:
        name = self.letters.name
        task = f'task = "ner"\ntrain = "{name}"\ntest = "{name}"\nepochs = 2\nbatch_size = 16'
        self._place("suite.toml").write_text(f"format_version = 1\n[tasks.drugs]\n{task}\n")
        return self._place("suite.toml")

    def saved_as(self, form: str) -> Path:
        """Return the letters with their entities in one of geistmed's output formats."""
        if not (out := self._place(form + ENDINGS[form])).exists():
            geistmed.inspect(
                geistmed.InspectSettings(self.letters, "ner", out=out, out_format=form)
            )
        return out

    @cached_property
    def word_files(self) -> Path:
        folder = self._folder("word")
        for letter in self.documents:
            file = docx.Document()
            for line in letter.text.splitlines():
                file.add_paragraph(line)
            file.save(str(folder / f"{letter.id}.docx"))
        return folder

    @cached_property
    def pdf_files(self) -> Path:
        folder = self._folder("pdf")
        for letter in self.documents:
            page = Figure(figsize=(11.7, 8.3))
            page.text(0.03, 0.95, letter.text, size=6, va="top", parse_math=False)
            with matplotlib.rc_context({"pdf.use14corefonts": True, "font.weight": "medium"}):
                page.savefig(folder / f"{letter.id}.pdf")
        return folder

    @cached_property
    def fhir(self) -> Path:
        def resource(letter: Document) -> dict[str, Any]:
            encoded = base64.b64encode(letter.text.encode()).decode()
            content = [{"attachment": {"contentType": "text/plain", "data": encoded}}]
            return {"resourceType": "DocumentReference", "id": letter.id, "content": content}

        return _write_lines(self._place("fhir.ndjson"), map(resource, self.documents))

    @property
    def terminology(self) -> Path:
        return self.data / "terminologies" / "icd10gm-2025.tsv"

    @property
    def encoder(self) -> Path:
        """A tiny BERT of two layers."""
        return _tiny_encoder(self.work / "encoder", self.tokenizer, 2)

    @property
    def deep_encoder(self) -> Path:
        """A tiny BERT of `size` layers."""
        return _tiny_encoder(self._place("encoder"), self.tokenizer, self.size)

    @property
    def tagger(self) -> Path:
        """The encoder, trained far enough to find about as many entities as there are."""
        if not (out := self.work / "tagger").exists():
            train = replace(self, size=150).documents
            settings = geistmed.FinetuneSettings(
                self.encoder, "ner", train, out, epochs=3, lr=3e-3, batch_size=16
            )
            geistmed.finetune(settings)
        return out

    @cached_property
    def long_model(self) -> Path:
        """The deep encoder as a Longformer."""
        settings = geistmed.ConvertSettings(self.deep_encoder, self._place("long"), "longformer")
        return geistmed.convert(settings).out

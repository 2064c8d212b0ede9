"""What a user would write without geistmed. A peer does the core of a job, and checks nothing."""

import base64
import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import cassis
import docx
import openpyxl
import pypdfium2
import tokenizers
import torch
import transformers
from seqeval.metrics import classification_report
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline, make_union

Row = dict[str, Any]
WINDOW = 128
WORDS = tokenizers.pre_tokenizers.BertPreTokenizer()


def read_rows(file: Path) -> list[Row]:
    with file.open(encoding="utf-8") as lines:
        return list(map(json.loads, lines))


def read_texts(file: Path) -> list[str]:
    return [row["text"] for row in read_rows(file)]


def write_texts(texts: Iterable[str], out: Path) -> None:
    with (out / "texts.jsonl").open("w", encoding="utf-8") as file:
        file.writelines(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts)


def word_texts(folder: Path) -> Iterator[str]:
    for file in folder.iterdir():
        yield "\n".join(paragraph.text for paragraph in docx.Document(str(file)).paragraphs)


def pdf_texts(folder: Path) -> Iterator[str]:
    for file in folder.iterdir():
        with pypdfium2.PdfDocument(file) as pages:
            yield "\n".join(page.get_textpage().get_text_bounded() for page in pages)


def fhir_texts(file: Path) -> Iterator[str]:
    for row in read_rows(file):
        yield base64.b64decode(row["content"][0]["attachment"]["data"]).decode()


def csv_texts(file: Path) -> list[str]:
    with file.open(encoding="utf-8-sig", newline="") as lines:
        return [row["text"] for row in csv.DictReader(lines)]


def excel_texts(file: Path) -> list[str]:
    header, *rows = openpyxl.load_workbook(file, read_only=True).worksheets[0].values
    return [row[header.index("text")] for row in rows]


def cas_texts(folder: Path) -> Iterator[str]:
    for file in folder.glob("*.json"):
        with file.open("rb") as stream:
            yield cassis.load_cas_from_json(stream).sofa_string


def write_workbook(rows: Iterable[Row], out: Path) -> None:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in rows:
        sheet.append([row["id"], row["text"], json.dumps(row["entities"])])
    book.save(out / "letters.xlsx")


def dedup(texts: Sequence[str]) -> list[str]:
    vectors = TfidfVectorizer().fit_transform(texts)
    is_like = (vectors @ vectors.T).toarray() > 0.75
    return [text for row, text in enumerate(texts) if not is_like[row, :row].any()]


def encode(model: Path, texts: Sequence[str]) -> None:
    transformers.AutoTokenizer.from_pretrained(model)(texts, verbose=False)


def learn_pieces(model: Path, texts: Sequence[str]) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    return tokenizer.train_new_from_iterator(texts, 30_000, show_progress=False)


def add_words(model: Path, texts: Sequence[str], out: Path) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    new = learn_pieces(model, texts).get_vocab().keys() - tokenizer.get_vocab().keys()
    tokenizer.add_tokens(sorted(new)[-3000:])
    network = transformers.AutoModelForMaskedLM.from_pretrained(model)
    network.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    network.save_pretrained(out)
    tokenizer.save_pretrained(out)


def copy_model(model: Path, out: Path) -> None:
    transformers.AutoModelForMaskedLM.from_pretrained(model).save_pretrained(out)
    transformers.AutoTokenizer.from_pretrained(model).save_pretrained(out)


def export(model: Path, out: Path) -> None:
    network = transformers.AutoModel.from_pretrained(model)
    ids = torch.ones((2, 16), dtype=torch.long)
    shapes = {"input_ids": {0: "rows", 1: "tokens"}}
    torch.onnx.export(network, (ids,), out / "model.onnx", dynamic_shapes=shapes, verbose=False)


def _train(network: Any, rows: list[Row], collator: Any, out: Path, **arguments: Any) -> None:
    settings = transformers.TrainingArguments(
        out, per_device_train_batch_size=16, disable_tqdm=True, use_cpu=True, **arguments
    )
    trainer = transformers.Trainer(network, settings, collator, rows)
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()  # It saves the last step.


def _windows(tokenizer: Any, text: str) -> Iterator[tuple[list[int], list[tuple[int, int]]]]:
    options = {"return_overflowing_tokens": True, "return_offsets_mapping": True}
    encoded = tokenizer(text, truncation=True, max_length=WINDOW, **options)
    return zip(encoded["input_ids"], encoded["offset_mapping"], strict=True)


def pretrain(model: Path, texts: Sequence[str], steps: int, out: Path) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    rows = [{"input_ids": ids} for text in texts for ids, _ in _windows(tokenizer, text)]
    network = transformers.AutoModelForMaskedLM.from_pretrained(model)
    collator = transformers.DataCollatorForLanguageModeling(tokenizer)
    _train(network, rows, collator, out, max_steps=steps)


def _tags(row: Row, places: Iterable[tuple[int, int]]) -> list[str]:
    by_character = ["O"] * len(row["text"])
    for entity in row["entities"]:
        start, end, label = entity["start"], entity["end"], entity["label"]
        by_character[start:end] = [f"B-{label}"] + [f"I-{label}"] * (end - start - 1)
    return [by_character[start] if end else "O" for start, end in places]


def finetune(model: Path, letters: Sequence[Row], epochs: int, out: Path, runs: int = 1) -> None:
    tokenizer, rows = transformers.AutoTokenizer.from_pretrained(model), []
    numbers: dict[str, int] = {}
    for letter in letters:
        for ids, places in _windows(tokenizer, letter["text"]):
            labels = [numbers.setdefault(tag, len(numbers)) for tag in _tags(letter, places)]
            rows.append({"input_ids": ids, "labels": labels})
    collator = transformers.DataCollatorForTokenClassification(tokenizer)
    for _ in range(runs):
        network = transformers.AutoModelForTokenClassification.from_pretrained(
            model, num_labels=len(numbers), ignore_mismatched_sizes=True
        )
        _train(network, rows, collator, out, num_train_epochs=epochs)


def baseline(rows: Sequence[Row]) -> None:
    grams = make_union(TfidfVectorizer(), TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5)))
    model = make_pipeline(grams, LogisticRegressionCV(Cs=3, cv=3))
    model.fit([row["text"] for row in rows], [row["label"] for row in rows])


def predict(model: Path, texts: Sequence[str], window: int = WINDOW) -> list[Row]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(model, model_max_length=window)
    options = {"aggregation_strategy": "first", "stride": window // 4, "batch_size": 16}
    tagger = transformers.pipeline("ner", model, tokenizer=tokenizer, device="cpu", **options)
    return [
        {"text": text, "entities": [span | {"label": span["entity_group"]} for span in found]}
        for text, found in zip(texts, tagger(list(texts)), strict=True)
    ]


def run_network(model: Path, texts: Sequence[str], window: int) -> None:
    """Compute only the logits, for a model whose outputs the stock pipeline cannot decode."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    network = transformers.AutoModelForTokenClassification.from_pretrained(model)
    options = {"return_overflowing_tokens": True, "stride": window // 4, "return_tensors": "pt"}
    for text in texts:
        rows = tokenizer(text, truncation=True, padding=True, max_length=window, **options)
        with torch.inference_mode():
            network(rows["input_ids"], rows["attention_mask"])


def score(gold: Sequence[Row], *systems: Sequence[Row]) -> None:
    words = [[place for _, place in WORDS.pre_tokenize_str(row["text"])] for row in gold]
    truth = list(map(_tags, gold, words))
    for system in systems:
        classification_report(truth, list(map(_tags, system, words)), zero_division=0)


def link(rows: Sequence[Row], label: str, terminology: Path) -> None:
    spans = [
        row["text"][entity["start"] : entity["end"]]
        for row in rows
        for entity in row["entities"]
        if entity["label"] == label
    ]
    grams = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3))
    names = grams.fit_transform(terminology.read_text("utf-8").splitlines())
    NearestNeighbors(n_neighbors=5, metric="cosine").fit(names).kneighbors(grams.transform(spans))

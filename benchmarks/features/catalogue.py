"""Each feature: its call, its peer, and the smaller of its two sizes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, get_type_hints

import geistmed
from benchmarks.features import peers
from benchmarks.features.inputs import Inputs
from benchmarks.features.peers import WINDOW, read_rows, read_texts, write_texts

# The Python names of the commands that differ from their last word.
FUNCTIONS = {"tokenizer train": "train_tokenizer", "tokenizer extend": "extend_tokenizer"}
# The flags that differ from their settings' names.
FLAGS = {"tokenizers": "tokenizer"}
TRAINING: dict[str, Any] = {"epochs": 2, "batch_size": 16}


class Call:
    """One use of a command, which can be made from a terminal or from Python."""

    def __init__(self, command: str, *arguments: Any, **options: Any) -> None:
        self.command, self.arguments, self.options = command, arguments, options

    def words(self) -> list[str]:
        """Return what follows `geistmed` on the command line."""
        words = self.command.split()
        for argument in self.arguments:
            words += map(str, argument if isinstance(argument, list) else [argument])
        for name, value in self.options.items():
            flag = "--" + FLAGS.get(name, name).replace("_", "-")
            if isinstance(value, dict):
                words += [f"{flag}={key}={inner}" for key, inner in value.items()]
            else:
                words.append(flag if value is True else f"{flag}={value}")
        return words

    def run(self) -> None:
        function = getattr(geistmed, FUNCTIONS.get(self.command, self.command.split()[-1]))
        function(get_type_hints(function)["settings"](*self.arguments, **self.options))


@dataclass(frozen=True)
class Feature:
    """One row of the table. `call` also makes the inputs, which is not timed."""

    name: str
    size: int
    call: Callable[[Inputs], Call]
    peer_name: str
    peer: Callable[[Inputs], object]
    unit: str = "letters"


def _reading(
    name: str, size: int, source: Callable[[Inputs], Any], peer_name: str, read: Callable[..., Any]
) -> Feature:
    """Time a format through `corpus clean`, which by default only reads and writes."""
    return Feature(
        name,
        size,
        lambda i: Call("corpus clean", source(i), out=i.out / "texts.jsonl"),
        peer_name,
        lambda i: write_texts(read(source(i)), i.out),
    )


def _tuning(command: str, runs: int, **options: Any) -> Feature:
    return Feature(
        command,
        15,
        lambda i: Call(
            command, i.encoder, task="ner", train=i.letters, out=i.out, **TRAINING, **options
        ),
        "`Trainer`",
        lambda i: peers.finetune(i.encoder, read_rows(i.letters), 2, i.out, runs),
    )


FEATURES = [
    Feature(
        "corpus anonymize",
        40,
        lambda i: Call("corpus anonymize", i.letters, out=i.out / "anonymized.jsonl"),
        "`pipeline`",
        lambda i: peers.predict(geistmed.ready_model("deid"), read_texts(i.letters)),
    ),
    Feature(
        "extract",
        3,
        lambda i: Call("extract", i.letters, out=i.out / "study.xlsx"),
        "the bare network",
        lambda i: peers.run_network(geistmed.ready_model("findings"), read_texts(i.letters), 256),
    ),
    Feature(
        "link",
        40,
        lambda i: Call(
            "link", i.letters, terminology={"Diagnose": i.terminology}, out=i.out / "coded.jsonl"
        ),
        "scikit-learn",
        lambda i: peers.link(read_rows(i.letters), "Diagnose", i.terminology),
    ),
    Feature(
        "build",
        1,
        lambda i: Call("build", "deid", out=i.out, source=i.encoder, layers=1, epochs=i.size),
        "`Trainer`",
        lambda i: peers.finetune(
            i.encoder, [letter.to_dict() for letter in geistmed.example_letters()], i.size, i.out
        ),
        "pass",
    ),
    _reading("corpus clean", 2000, lambda i: i.letters, "json", read_texts),
    _reading("read CSV", 400, lambda i: i.saved_as("csv"), "csv", peers.csv_texts),
    _reading("read Excel", 400, lambda i: i.saved_as("excel"), "openpyxl", peers.excel_texts),
    _reading("read Word", 40, lambda i: i.word_files, "python-docx", peers.word_texts),
    _reading("read PDF", 40, lambda i: i.pdf_files, "pypdfium2", peers.pdf_texts),
    _reading("read FHIR", 400, lambda i: i.fhir, "json", peers.fhir_texts),
    _reading("read CAS", 15, lambda i: i.saved_as("cas"), "dkpro-cassis", peers.cas_texts),
    Feature(
        "inspect, to Excel",
        400,
        lambda i: Call("inspect", i.letters, task="ner", out=i.out / "letters.xlsx"),
        "openpyxl",
        lambda i: peers.write_workbook(read_rows(i.letters), i.out),
    ),
    Feature(
        "corpus dedup",
        400,
        lambda i: Call("corpus dedup", i.letters, out=i.out / "unique.jsonl"),
        "scikit-learn",
        lambda i: write_texts(peers.dedup(read_texts(i.letters)), i.out),
    ),
    Feature(
        "fertility",
        400,
        lambda i: Call("fertility", i.letters, tokenizers=i.encoder),
        "tokenizers",
        lambda i: peers.encode(i.encoder, read_texts(i.letters)),
    ),
    Feature(
        "tokenizer train",
        400,
        lambda i: Call("tokenizer train", i.letters, out=i.out),
        "tokenizers",
        lambda i: peers.learn_pieces(i.encoder, read_texts(i.letters)).save_pretrained(i.out),
    ),
    Feature(
        "tokenizer extend",
        400,
        lambda i: Call("tokenizer extend", i.encoder, i.letters, out=i.out),
        "tokenizers",
        lambda i: peers.add_words(i.encoder, read_texts(i.letters), i.out),
    ),
    Feature(
        "convert",
        2,
        lambda i: Call("convert", i.deep_encoder, i.out, to="longformer"),
        "load and save",
        lambda i: peers.copy_model(i.deep_encoder, i.out),
        "layers",
    ),
    Feature(
        "export",
        1,
        lambda i: Call("export", i.deep_encoder, i.out, to="onnx"),
        "`torch.onnx`",
        lambda i: peers.export(i.deep_encoder, i.out),
        "layer",
    ),
    Feature(
        "pretrain",
        3,
        lambda i: Call(
            "pretrain",
            i.encoder,
            i.letters,
            out=i.out,
            steps=i.size,
            batch_size=16,
            max_length=WINDOW,
        ),
        "`Trainer`",
        lambda i: peers.pretrain(i.encoder, read_texts(i.letters), i.size, i.out),
        "steps",
    ),
    _tuning("finetune", 1),
    _tuning("search", 3, trials=3),
    Feature(
        "benchmark",
        15,
        lambda i: Call("benchmark", i.suite, i.encoder, out=i.out, seeds=2),
        "`Trainer`",
        lambda i: peers.finetune(i.encoder, read_rows(i.letters), 2, i.out, 2),
    ),
    Feature(
        "distill",
        15,
        lambda i: Call("distill", i.tagger, i.letters, out=i.out, **TRAINING),
        "`pipeline`, `Trainer`",
        lambda i: peers.finetune(
            i.encoder, peers.predict(i.tagger, read_texts(i.letters)), 2, i.out
        ),
    ),
    Feature(
        "baseline",
        150,
        lambda i: Call("baseline", task="classify", train=i.classified, out=i.out),
        "scikit-learn",
        lambda i: peers.baseline(read_rows(i.classified)),
    ),
    Feature(
        "predict",
        40,
        lambda i: Call("predict", i.tagger, i.letters, out=i.out / "found.jsonl"),
        "`pipeline`",
        lambda i: peers.predict(i.tagger, read_texts(i.letters)),
    ),
    Feature(
        "evaluate",
        40,
        lambda i: Call("evaluate", i.tagger, i.letters),
        "`pipeline`, seqeval",
        lambda i: peers.score(read_rows(i.letters), peers.predict(i.tagger, read_texts(i.letters))),
    ),
    Feature(
        "score",
        150,
        lambda i: Call("score", i.letters, i.guesses, task="ner"),
        "seqeval",
        lambda i: peers.score(read_rows(i.letters), read_rows(i.guesses)),
    ),
    Feature(
        "compare",
        150,
        lambda i: Call("compare", i.letters, [i.guesses, i.letters], task="ner"),
        "seqeval",
        lambda i: peers.score(read_rows(i.letters), read_rows(i.guesses), read_rows(i.letters)),
    ),
    Feature(
        "push, with its card",
        2,
        lambda i: Call("push", i.long_model, "clinic/model", dry_run=True),
        "load and save",
        lambda i: peers.copy_model(i.deep_encoder, i.out),
        "layers",
    ),
]

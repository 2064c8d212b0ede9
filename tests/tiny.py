"""Tiny tokenizers and checkpoints, built on the spot."""

import json
import os
import random
import subprocess
import sys
from functools import cache

import tokenizers
import torch
import transformers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

KINDS = ("wordpiece", "bpe", "sentencepiece")
FAMILIES = {"bert": "wordpiece", "roberta": "bpe", "xlm-roberta": "sentencepiece"}
SOURCE_LENGTH = 32

# Model-written.
SENTENCES = [
    "Die Patientin klagt über Übelkeit und Schwindel.",
    "Z.n. Hüft-TEP, links.",
    "Herr Dr. Berg verordnet ggf. Aspirin (100 mg) am 3. Mai.",
    "Der Befund der Lunge ist unauffällig!",
    "Frau Öztürk wurde am 12.03.2024 in Köln entlassen.",
    "Wir empfehlen eine Kontrolle in vier Wochen.",
    "Bestehen Schmerzen im Knie oder in der Schulter?",
    "Das Röntgenbild zeigt keine Fraktur; die Wunde heilt gut.",
]
ALPHABET = [chr(code) for code in range(33, 127)] + list("äöüÄÖÜß")


def text(sentences, seed=0):
    return " ".join(random.Random(seed).choices(SENTENCES, k=sentences))


@cache
def _backend(kind):
    roberta = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    if kind == "wordpiece":
        # By hand, since the trainer gives another vocabulary in every run.
        words = {word.strip(".,;!?()") for line in SENTENCES for word in line.split()}
        words = sorted(word for word in words if word.isalpha())
        pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *ALPHABET]
        pieces += [f"##{letter}" for letter in ALPHABET if letter.isalnum()]
        pieces += [word[:5] for word in words] + [f"##{word[5:]}" for word in words if word[5:]]
        vocabulary = {piece: index for index, piece in enumerate(dict.fromkeys(pieces))}
        backend = tokenizers.Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
        backend.add_special_tokens(pieces[:5])
        backend.normalizer = normalizers.BertNormalizer(lowercase=False, strip_accents=False)
        backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        backend.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
        backend.decoder = decoders.WordPiece()
    elif kind == "bpe":
        backend = tokenizers.Tokenizer(models.BPE())
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
        trainer = trainers.BpeTrainer(
            vocab_size=400,
            special_tokens=roberta,
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        backend.train_from_iterator([" ".join(SENTENCES)], trainer)
        backend.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), True, False)
    else:
        words = sorted({word for line in SENTENCES for word in line.split() if word.isalpha()})
        pieces = [*roberta, "▁", *ALPHABET, *(f"▁{word[:5]}" for word in words)]
        pieces += [word[5:] for word in words if word[5:]]
        backend = tokenizers.Tokenizer(
            models.Unigram([(p, -1.0) for p in dict.fromkeys(pieces)], 3)
        )
        backend.add_special_tokens(roberta)
        backend.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        )
        backend.decoder = decoders.Metaspace()
        backend.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), True, False)
    return backend.to_str()


def tokenizer(kind="wordpiece"):
    if kind == "wordpiece":
        special = {
            f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")
        }
        inputs = ["input_ids", "token_type_ids", "attention_mask"]
    else:
        special = {f"{role}_token": f"<{role}>" for role in ("pad", "unk", "mask")}
        special |= {
            "cls_token": "<s>",
            "bos_token": "<s>",
            "sep_token": "</s>",
            "eos_token": "</s>",
        }
        inputs = ["input_ids", "attention_mask"]
    backend = tokenizers.Tokenizer.from_str(_backend(kind))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, model_input_names=inputs, **special
    )


def save_source(folder, family="bert", auto_class="AutoModelForMaskedLM", **fields):
    """A stock checkpoint with its tokenizer, which reads `SOURCE_LENGTH` tokens."""
    own = tokenizer(FAMILIES.get(family, "bpe"))
    defaults = {
        "vocab_size": len(own),
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 64,
        "pad_token_id": own.pad_token_id,
        "max_position_embeddings": SOURCE_LENGTH
        + (0 if family in ("bert", "nystromformer") else 2),
    }
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **defaults | fields)
    getattr(transformers, auto_class).from_config(config).save_pretrained(folder)
    own.save_pretrained(folder)
    return folder


def write_jsonl(file, rows):
    lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    file.write_text("".join(lines), encoding="utf-8")
    return file


def torchrun(*arguments):
    """Run two processes that meet on loopback, and return their stdout."""
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *rendezvous]
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = subprocess.run(
        [*command, *map(str, arguments)], capture_output=True, text=True, env=variables, timeout=400
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_without(code, *modules):
    """Run Python where these modules cannot be imported, and return its stdout."""
    refuse = f"""
import sys
class Absent:
    def find_spec(self, name, *_):
        if name in {modules!r}:
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Absent())
"""
    done = subprocess.run([sys.executable, "-c", refuse + code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout

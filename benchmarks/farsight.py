"""A farsight model's time and memory, against stock BERT on the same windows."""

import argparse
import copy
from collections.abc import Sequence
from functools import partial
from statistics import median

import torch
import transformers
from torch import Tensor

from benchmarks.measure import all_times, describe_machine, describe_ratio, working_memory
from geistmed.conversions.sources import bert_settings
from geistmed.modeling.overlap import Slots, Windows


def step(model: torch.nn.Module, batches: Sequence[Tensor], train: bool) -> None:
    """Run the batches forward, and backward too if `train` is set."""
    with torch.set_grad_enabled(train):
        states = [model.train(train)(ids).last_hidden_state for ids in batches]
        if train:
            torch.stack([state.square().mean() for state in states]).sum().backward()
            model.zero_grad()


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a farsight model, of which only the config is read")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--layers", type=int, help="fewer, with the same share of far heads")
    options = parser.parse_args(arguments)
    config = transformers.AutoConfig.from_pretrained(options.model)
    if layers := options.layers:
        count = round(sum(map(len, config.far_heads)) * layers / config.num_hidden_layers)
        counts = [count // layers + (layer < count % layers) for layer in range(layers)]
        config.far_heads = [list(range(per_layer)) for per_layer in counts]
        config.num_hidden_layers = layers
    length, size = config.max_position_embeddings, config.attention_window
    # With its attention dropout, the source would leave the fused kernel and be slower.
    stock = bert_settings(config) | {"attention_probs_dropout_prob": 0.0}
    source = transformers.BertModel(transformers.BertConfig(**stock, max_position_embeddings=size))
    long_model = transformers.AutoModel.from_config(copy.deepcopy(config))

    ids = torch.randint(config.vocab_size // 2, config.vocab_size, (length,))
    slots = Slots([Windows(length, size, config.window_overlap, (1, 1))], ids.device)
    # The last window is shorter, and gets a batch of its own so that it needs no padding.
    *full_windows, last = ids[slots.token].split(slots.sizes)
    heads = sum(map(len, config.far_heads))
    window_count = len(slots.sizes)
    print(f"{describe_machine()}; {length:,} tokens, {window_count} windows, {heads} far heads")
    print("\n| work | windows | farsight | x the time | x the memory |\n" + "|---" * 5 + "|")
    for title, train in (("inference", False), ("training step", True)):
        work = {
            "windows": partial(step, source, [torch.stack(full_windows), last[None]], train),
            "farsight": partial(step, long_model, [ids[None]], train),
        }
        memory = {name: working_memory(run) for name, run in work.items()}  # also the warm-up
        seconds = all_times(work, options.rounds)
        cells = [f"{median(seconds[name]):.1f} s, {memory[name]:,.0f} MB" for name in work]
        cells.append(describe_ratio(seconds["farsight"], seconds["windows"]))
        cells.append(f"{memory['farsight'] / memory['windows']:.2f}")
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

"""How a document's windows are best pooled: ICD-10 chapters from a frozen farsight model."""

import random
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from sklearn.linear_model import RidgeCV
from sklearn.metrics import average_precision_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer, StandardScaler

from benchmarks.experiments.bench import Bench, Figures, parser
from benchmarks.experiments.coding import choose_documents

# Each gives the source's own vector for a document of one window.
POOLS = {
    "mean": lambda firsts: firsts.mean(0),
    "first": lambda firsts: firsts[0],
    "max": lambda firsts: firsts.amax(0),
}
SHUFFLES, FOLDS = 5, 5


@torch.no_grad()
def first_tokens(model: torch.nn.Module, ids: list[int]) -> torch.Tensor:
    """(windows, hidden): what the last layer holds for each window's copy of the first token."""
    kept = []
    encoder = model.get_submodule("encoder")
    with encoder.register_forward_hook(lambda _, x, y: kept.append(y[-1][x[1].long.first])):
        model(torch.tensor([ids]))
    return kept[0]


def measure(bench: Bench, data: Path) -> Figures:
    folder = bench.model("farsight")
    model = transformers.AutoModel.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    documents = choose_documents(data, full=True)[0]  # training data alone
    random.Random(0).shuffle(documents)
    rows = [(tokenizer(one.text).input_ids, one.labels) for one in documents]
    rows = [row for row in rows if len(row[0]) > model.config.full_attention_limit]
    ids, labels = zip(*rows[: bench.settings["documents"]], strict=True)
    firsts, gold = (
        [first_tokens(model, x) for x in ids],
        MultiLabelBinarizer().fit_transform(labels),
    )

    head, scores = make_pipeline(StandardScaler(), RidgeCV(np.logspace(1, 5, 9))), {}
    for name, pool in POOLS.items():
        vectors = torch.stack([pool(own) for own in firsts]).numpy()
        folds = (KFold(FOLDS, shuffle=True, random_state=seed) for seed in range(SHUFFLES))
        found = (cross_val_predict(head, vectors, gold, cv=own) for own in folds)
        scores[name] = [float(average_precision_score(gold, x, average="micro")) for x in found]
    return {"scores": scores, "windows": sum(map(len, firsts)) / len(firsts)}


def main(arguments: Sequence[str] | None = None) -> None:
    command = parser(__doc__, ["frozen"])
    command.add_argument("--documents", type=int, default=200, help="each of several windows")
    options = command.parse_args(arguments)
    bench = Bench("pooling", options, documents=options.documents)
    bench.measure("frozen", partial(measure, bench, options.data / "clef-icd10"))
    figures = bench.figures["frozen"]
    print(f"{figures['windows']:.1f} windows in a document")
    bench.report(
        ["pooling", "micro average precision", "lowest", "highest"],
        (
            [name, *(f"{100 * x:.1f}" for x in (np.mean(own), min(own), max(own)))]
            for name, own in figures["scores"].items()
        ),
    )


if __name__ == "__main__":
    main()

"""The second opinion on a code: a linear classifier of categories, fitted to a terminology's names.

A nearest name is always near to something. The classifier has seen all names of a category, so it
knows which words speak for it, and is unsure of a word that many categories share.
"""

import numpy as np
from scipy.sparse import csr_matrix

from geistmed import progress

_WIDTH, _BATCH, _RATE = 128, 512, 0.15
_EPOCHS, _FEWEST_STEPS = 4, 500  # with fewer steps, a small terminology leaves it unsure of all


def probabilities(vectors: csr_matrix, embeddings: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Returns texts x categories. The weights are features x width and width x categories."""
    return _softmax((vectors @ embeddings) @ outputs)


def _softmax(logits: np.ndarray) -> np.ndarray:
    logits -= logits.max(axis=1, keepdims=True)
    np.exp(logits, out=logits)
    logits /= logits.sum(axis=1, keepdims=True)
    return logits


def fit_classifier(vectors: csr_matrix, targets: np.ndarray) -> dict[str, np.ndarray]:
    """Returns the weights for `probabilities`, by AdaGrad with one step size for each vector.

    A step changes only the features of its batch, which scikit-learn's networks cannot do.
    """
    draw = np.random.default_rng(0)
    embeddings = np.zeros((vectors.shape[1], _WIDTH), np.float32)
    outputs = draw.standard_normal((_WIDTH, targets.max() + 1), np.float32) * np.float32(0.1)
    embedding_squares = np.full((len(embeddings), 1), 1e-3, np.float32)
    output_squares = np.full((1, outputs.shape[1]), 1e-3, np.float32)
    steps = len(targets) // _BATCH + 1
    epochs = max(_EPOCHS, _FEWEST_STEPS // steps)
    batches = [
        batch
        for _ in range(epochs)
        for batch in np.array_split(draw.permutation(len(targets)), steps)
    ]
    for batch in progress.track(batches, "Fitting to the terminology", len(batches)):
        rows = vectors[batch]
        used, columns = np.unique(rows.indices, return_inverse=True)
        rows = csr_matrix((rows.data, columns, rows.indptr), (len(batch), len(used)))
        hidden = rows @ embeddings[used]  # batch x width
        errors = _softmax(hidden @ outputs)  # batch x categories
        errors[np.arange(len(batch)), targets[batch]] -= 1
        embedding_step, output_step = rows.T @ (errors @ outputs.T), hidden.T @ errors
        embedding_squares[used] += np.mean(embedding_step**2, axis=1, keepdims=True)
        output_squares += np.mean(output_step**2, axis=0, keepdims=True)
        embeddings[used] -= _RATE * embedding_step / np.sqrt(embedding_squares[used])
        outputs -= _RATE / 4 * output_step / np.sqrt(output_squares)
    return {"embeddings": embeddings, "outputs": outputs}

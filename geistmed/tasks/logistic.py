"""Logistic regressions for many labels at once, on sparse rows.

Each label's problem is that of scikit-learn's `LogisticRegression` with the solver liblinear and
balanced class weights. Its solution is a weighted sum of the rows, so Newton's method can work on
one coefficient for each row. All that it needs of the rows is to multiply by the matrix of their
inner products, the kernel, and one such product serves many labels.

Unless a docstring says otherwise, a matrix here has the shape (rows, labels).
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import expit

from geistmed import progress
from geistmed.processes import stop_if_signalled

TOLERANCE = 0.05  # the gradient's length at the end, relative to that of the weights
MAX_NEWTON_STEPS = 100
CONJUGATE_STEPS = 6  # for each Newton step. More would refine a direction that soon changes.
MAX_CELLS = 2**26  # labels are fitted in groups, whose weights take at most 270 MB
WORKING_MATRICES = 16  # about how many the solver holds, which together get the same room

MAX_STORED_ROWS = 2**14  # their kernel takes 1 GB
ROWS_PER_LABEL = 500  # with fewer labels, computing the kernel takes longer than it saves
DENSE_SPEED = 16  # about how many cells of a dense matrix cost as much as one of a sparse matrix
STRIP_ROWS = 512


class Kernel:
    """The inner products of the rows, each of which has a further feature of 1 for the bias.

    They are stored where that saves time and they fit. Otherwise each product reads the rows twice.
    """

    def __init__(self, features: Any, labels: int) -> None:
        self.features, rows = features, features.shape[0]
        pays_off = rows <= ROWS_PER_LABEL * labels and rows**2 <= DENSE_SPEED * features.nnz
        self.stored = self._compute() if pays_off and rows <= MAX_STORED_ROWS else None

    def _compute(self) -> np.ndarray:
        rows, width = self.features.shape
        is_common = np.bincount(self.features.indices, minlength=width) * DENSE_SPEED > rows
        common, rare = self.features[:, is_common].toarray(), self.features[:, ~is_common]
        products, rare_by_column = common @ common.T, rare.T.tocsr()
        for start in range(0, rows, STRIP_ROWS):
            strip = slice(start, start + STRIP_ROWS)
            products[strip] += (rare[strip] @ rare_by_column).toarray()
        return products

    def __matmul__(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the logits that the rows get from the weights with these coefficients."""
        stop_if_signalled()
        bias = coefficients.sum(0)
        if self.stored is None:
            return self.features @ (self.features.T @ coefficients) + bias
        return self.stored @ coefficients + bias


def fit_logistic(
    features: Any, truth: np.ndarray, strength: float
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield each label's weights and bias.

    Args:
        features: A sparse (rows, features) matrix of float32, stored by row.
        truth: Which row has which label. A label that all rows have, or none, gets zeros.
        strength: What scikit-learn calls `C`.
    """
    rows, labels = truth.shape
    kernel = Kernel(features, labels)
    group_size = max(MAX_CELLS // max(features.shape[1], WORKING_MATRICES * rows), 1)
    with progress.bar("Fitting the labels", labels) as advance:
        for start in range(0, labels, group_size):
            group = truth[:, start : start + group_size]
            coefficients = _solve(kernel, _signed_costs(group, strength))
            weights = features.T @ coefficients
            yield from zip(weights.T, coefficients.sum(0).tolist(), strict=True)
            advance(group.shape[1], "")


def _signed_costs(truth: np.ndarray, strength: float) -> np.ndarray:
    """Weigh each row's loss so that both classes count alike. A row without the label gets < 0."""
    rows, positives = len(truth), truth.sum(0)
    costs = strength * rows / (2 * np.where(truth, positives, positives - rows))
    return (costs * ((positives > 0) & (positives < rows))).astype(np.float32)


def _dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return each label's inner product."""
    return np.einsum("rl,rl->l", left, right)


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Divide, and give 0 for a label whose direction has already shrunk to nothing."""
    return np.divide(above, below, out=np.zeros_like(above), where=below > 0)


def _solve(kernel: Kernel, costs: np.ndarray) -> np.ndarray:
    """Return the rows' coefficients. A label leaves the computation once it has converged."""
    solution, open_labels = np.zeros_like(costs), np.arange(costs.shape[1])
    coefficients, logits = np.zeros_like(costs), np.zeros_like(costs)
    for _ in range(MAX_NEWTON_STEPS):
        wrong = expit(-np.sign(costs) * logits)  # the probability of the wrong answer
        descent = costs * wrong - coefficients
        descent_logits = kernel @ descent
        is_open = _dot(descent, descent_logits) > TOLERANCE**2 * _dot(coefficients, logits)
        if not is_open.any():
            break
        open_labels = open_labels[is_open]
        costs, coefficients, logits, wrong, descent, descent_logits = (
            matrix.compress(is_open, axis=1)
            for matrix in (costs, coefficients, logits, wrong, descent, descent_logits)
        )
        curvature = np.abs(costs) * wrong * (1 - wrong)
        step, step_logits = _newton_step(kernel, curvature, descent, descent_logits)
        length = _step_length(costs, coefficients, logits, step, step_logits)
        coefficients += length * step
        logits += length * step_logits
        solution[:, open_labels] = coefficients
    return solution


def _newton_step(
    kernel: Kernel, curvature: np.ndarray, residual: np.ndarray, residual_logits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Approximate Newton's step by conjugate gradients, and return its coefficients and logits.

    The inner product of two sets of weights is that of the one's coefficients and the other's
    logits, so each vector is kept in both forms.
    """
    step, step_logits = np.zeros_like(residual), np.zeros_like(residual)
    direction, direction_logits = residual, residual_logits
    squared_norm = _dot(residual, residual_logits)
    for steps_left in reversed(range(CONJUGATE_STEPS)):
        hessian_product = direction + curvature * direction_logits
        length = _ratio(squared_norm, _dot(hessian_product, direction_logits))
        step += length * direction
        step_logits += length * direction_logits
        if steps_left:
            residual = residual - length * hessian_product
            residual_logits = kernel @ residual
            previous_norm, squared_norm = squared_norm, _dot(residual, residual_logits)
            momentum = _ratio(squared_norm, previous_norm)
            direction = residual + momentum * direction
            direction_logits = residual_logits + momentum * direction_logits
    return step, step_logits


def _step_length(
    costs: np.ndarray,
    coefficients: np.ndarray,
    logits: np.ndarray,
    step: np.ndarray,
    step_logits: np.ndarray,
) -> np.ndarray:
    """Find how far each label's loss falls along a step: from 2**-12 to 2**4 times its length."""
    signs, exponent = np.sign(costs), np.full(costs.shape[1], -12, np.float32)
    for halving in range(8):
        further = exponent + 8 / 2**halving
        length = 2**further
        wrong = expit(-signs * (logits + length * step_logits))
        slope = _dot(coefficients + length * step - costs * wrong, step_logits)
        exponent = np.where(slope < 0, further, exponent)
    return 2**exponent

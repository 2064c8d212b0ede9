"""The baseline for coding: TF-IDF and a logistic regression for each label."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import KFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer

from geistmed import Document
from geistmed.tasks.multilabel import best_threshold

# Character n-grams find the parts of German compounds.
FEATURES = {"word": (1, 1), "char_wb": (3, 5)}
STRENGTHS = (1, 10, 100)
FOLDS = 5


def _scores(
    analyzer: str, texts: Sequence[str], targets: np.ndarray, others: Sequence[str]
) -> dict[int, np.ndarray]:
    """For each strength of fitting, the probabilities of `others`: (documents, labels)."""
    words = TfidfVectorizer(
        analyzer=analyzer, ngram_range=FEATURES[analyzer], sublinear_tf=True, min_df=2
    )
    known, unknown = words.fit_transform(texts), words.transform(others)
    models = {
        strength: LogisticRegression(
            C=strength, class_weight="balanced", solver="liblinear", random_state=0
        )
        for strength in STRENGTHS
    }
    return {
        strength: OneVsRestClassifier(model).fit(known, targets).predict_proba(unknown)
        for strength, model in models.items()
    }


def fit_and_predict(
    train: Sequence[Document], test: Sequence[Document]
) -> tuple[list[Document], dict[str, Any]]:
    """The predictions, and the settings, which cross-validation on `train` alone chooses."""
    binarizer = MultiLabelBinarizer()
    targets = binarizer.fit_transform([document.labels for document in train])
    texts = [document.text for document in train]
    unseen = {choice: np.zeros(targets.shape) for choice in product(FEATURES, STRENGTHS)}
    folds = KFold(FOLDS, shuffle=True, random_state=0).split(texts)
    for (kept, held), analyzer in product(folds, FEATURES):
        scores = _scores(
            analyzer, [texts[i] for i in kept], targets[kept], [texts[i] for i in held]
        )
        for strength, own in scores.items():
            unseen[analyzer, strength][held] = own
    cuts = {x: best_threshold(targets.ravel() > 0, own.ravel()) for x, own in unseen.items()}
    best = max(unseen, key=lambda x: f1_score(targets, unseen[x] >= cuts[x], average="micro"))

    analyzer, strength = best
    rows = _scores(analyzer, texts, targets, [document.text for document in test])[strength]
    predicted = []
    for document, row in zip(test, rows, strict=True):
        named = dict(zip(binarizer.classes_, row.tolist(), strict=True))
        labels = tuple(label for label, score in named.items() if score >= cuts[best])
        predicted.append(replace(document, labels=labels, scores=named))
    return predicted, {"features": analyzer, "C": strength, "threshold": round(cuts[best], 3)}

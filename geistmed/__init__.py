"""Long-document BERT models for German and German clinical text.

The names in `__all__` are the public interface. They load on first use, so that importing the
package costs nothing and does just one thing: it makes our models known to the Auto classes.
"""

from importlib import import_module
from typing import Any

import wrapt

_PUBLIC = {
    "demo.run": ["run_demo", "DemoSettings", "DemoResult"],
    "conversions.convert": ["convert", "ConvertSettings", "ConvertResult"],
    "conversions.export": ["export", "ExportSettings", "ExportResult"],
    "tokenization.fertility": ["fertility", "FertilitySettings", "FertilityResult"],
    "tokenization.train": ["train_tokenizer", "TrainTokenizerSettings", "TrainTokenizerResult"],
    "tokenization.extend": ["extend_tokenizer", "ExtendTokenizerSettings", "ExtendTokenizerResult"],
    "corpus.clean": ["clean", "CleanSettings", "CleanResult"],
    "corpus.dedup": ["dedup", "DedupSettings", "DedupResult"],
    "corpus.anonymize": ["anonymize", "AnonymizeSettings", "AnonymizeResult"],
    "pretraining.pretrain": ["pretrain", "PretrainSettings", "PretrainResult"],
    "evaluation.inspect": ["inspect", "InspectSettings", "InspectResult"],
    "tuning.finetune": ["finetune", "FinetuneSettings", "FinetuneResult"],
    "tuning.search": ["search", "SearchSettings", "SearchResult"],
    "tuning.baseline": ["baseline", "BaselineSettings", "BaselineResult"],
    "prediction.predict": ["predict", "PredictSettings", "PredictResult"],
    "evaluation.evaluate": ["evaluate", "EvaluateSettings", "EvaluateResult"],
    "evaluation.score": ["score", "ScoreSettings", "ScoreResult"],
    "evaluation.compare": ["compare", "CompareSettings", "CompareResult"],
    "publishing.card": ["card", "CardSettings", "CardResult"],
    "publishing.push": ["push", "PushSettings", "PushResult"],
    "publishing.inventory": ["list_plugins"],
    "errors": ["GeistmedError"],
    "data.document": ["Document", "Entity"],
    "data.reading": ["read_documents", "ReadSettings"],
    "corpus.anonymizer": ["Anonymizer"],
    "corpus.rules": ["Cleaner"],
    "training.masking": ["WholeWordMaskingCollator"],
    "prediction.predictor": ["Predictor"],
}
_MODULES = {name: module for module, names in _PUBLIC.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'geistmed' has no attribute {name!r}")
    return getattr(import_module(f"geistmed.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


def _register_models(_: object) -> None:
    import_module("geistmed.architectures").register_all()


wrapt.register_post_import_hook(_register_models, "transformers")

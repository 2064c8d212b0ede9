"""Architecture plugins and the Auto classes.

A plugin is a subclass of `LongConfig`, whose module also holds its model classes.
"""

import sys
from typing import Any

from geistmed import plugins


def register(config_class: Any) -> None:
    # Not at the top: importing transformers calls into this module.
    import transformers

    from geistmed.modeling.configuration import AUTO_CLASSES

    module = sys.modules[config_class.__module__]
    family = config_class.__name__.removesuffix("Config")
    transformers.AutoConfig.register(config_class.model_type, config_class, exist_ok=True)
    for auto_class, ending in AUTO_CLASSES.items():
        model_class = getattr(module, family + ending)
        getattr(transformers, auto_class).register(config_class, model_class, exist_ok=True)


def register_all() -> None:
    for config_class in plugins.load_all("architectures").values():
        register(config_class)


def name_of(model_type: str) -> str | None:
    """The architecture that a config's `model_type` belongs to, if it is one of ours."""
    loaded = plugins.load_all("architectures")
    return next((name for name, kind in loaded.items() if kind.model_type == model_type), None)

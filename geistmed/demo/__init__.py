"""The whole path on a few bundled letters, which are model-written and model-labelled."""

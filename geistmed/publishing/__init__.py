"""Pushing a model, rewriting its card, and the list of plugins."""

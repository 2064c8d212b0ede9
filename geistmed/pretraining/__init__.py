"""Corpora, packing, whole-word masking and recipes."""

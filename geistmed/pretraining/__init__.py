"""Masked-language training: corpora, their cache, and recipes."""

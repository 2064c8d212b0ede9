"""Comparing tokenizers, and learning or extending a vocabulary."""

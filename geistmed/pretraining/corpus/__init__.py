"""Preparing text for pretraining: cleaning and deduplicating."""

"""Preparing text for pretraining: cleaning, deduplicating and anonymizing."""

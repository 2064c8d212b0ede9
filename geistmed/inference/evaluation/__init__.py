"""Scores, reports, and a look at the data."""

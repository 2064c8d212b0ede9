"""Gives spans the codes of a terminology, by the similarity of their words."""

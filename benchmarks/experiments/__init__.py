"""Trainings that take hours. Each goes on from where it was stopped."""

"""Distilling a fine-tuned model into a student with fewer layers."""

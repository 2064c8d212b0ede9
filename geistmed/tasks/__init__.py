"""Tasks: documents -> model inputs and targets, logits -> documents, and their scores."""

"""The demo, which de-identifies one model-written letter that is not among the training letters."""

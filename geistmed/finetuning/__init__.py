"""One fine-tuning run: the data, the head, and the job for the training loop."""

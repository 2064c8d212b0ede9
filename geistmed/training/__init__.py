"""What pretraining and fine-tuning share: devices, batches, checkpoints and LoRA."""

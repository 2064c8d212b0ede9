"""The loop, its checkpoints, LoRA, and the rows of masked-language training."""

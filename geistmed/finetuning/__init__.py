"""Fine-tune, evaluate and predict."""

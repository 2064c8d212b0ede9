"""Fine-tuning and scoring several models on a suite of tasks."""

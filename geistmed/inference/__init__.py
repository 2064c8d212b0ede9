"""Running a fine-tuned model over documents."""

"""Source checkpoint -> long model, and back to stock classes."""

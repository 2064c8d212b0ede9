"""Finding the identifiers in clinical text, and replacing them. It guarantees nothing."""

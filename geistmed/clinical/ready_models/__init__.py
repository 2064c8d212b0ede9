"""Models that need no labels from the user: they are trained on the letters shipped here."""

"""Finding what identifies a person, and replacing it."""

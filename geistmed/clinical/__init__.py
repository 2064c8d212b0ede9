"""The clinical jobs that use the model family: de-identification, and tables for studies."""

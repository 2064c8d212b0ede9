"""A writer for each format in `readers` that can be written, under the same name."""

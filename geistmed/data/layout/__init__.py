"""How rows, columns and records are laid out, whatever the format."""

"""The writers of JSON Lines and of tables. That of an annotation tool stands with its reader."""

"""Opening and saving model folders, ours and others."""

"""Every feature as users call it, on a small and a ten times larger input, beside a peer."""

"""The HTML page of `geistmed evaluate --report`."""

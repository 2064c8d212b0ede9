"""From letters to the tables of a study: `extract`."""

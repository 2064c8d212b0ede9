"""One run or many: seeds, searches, and what they keep until they end."""

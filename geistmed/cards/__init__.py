"""The record of how a model was made, and the card that is written from it."""

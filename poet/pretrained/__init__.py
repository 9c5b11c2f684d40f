"""Captions from a vision-language model, for a shop that has no descriptions to train on."""

"""Ids that mean the same in every vocabulary."""

PAD, SOS, EOS, UNK = range(4)
UNKNOWN = "<UNK>"
SPECIAL_WORDS = ("<PAD>", "<SOS>", "<EOS>", UNKNOWN)

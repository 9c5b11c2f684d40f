"""The special tokens, whose ids are the same in every vocabulary."""

PAD = 0
SOS = 1  # the start of a sequence
EOS = 2  # the end of a sequence
UNK = 3  # a word outside the vocabulary

UNKNOWN = "<UNK>"
SPECIAL_WORDS = ("<PAD>", "<SOS>", "<EOS>", UNKNOWN)  # in the order of their ids

"""Text handling: aspects, segmentation, term matching and the tokenizer."""

"""The synthetic data set, rendered from a seed."""

"""The synthetic sample, and readers for public data sets."""

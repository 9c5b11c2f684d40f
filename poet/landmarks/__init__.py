"""Training the garment landmark detector on DeepFashion."""

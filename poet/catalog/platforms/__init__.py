"""Shop platforms: each reads its own export as products, and writes the file that it imports."""

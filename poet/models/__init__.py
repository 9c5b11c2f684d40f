"""Shared layers, one decoder interface, one search, and a file per model."""

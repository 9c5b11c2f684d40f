"""Captions for a whole catalogue."""

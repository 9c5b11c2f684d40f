"""Keeps captions to what the aspects support, and to the user's bans and limits."""

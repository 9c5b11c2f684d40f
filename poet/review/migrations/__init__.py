"""Alembic's environment, and a revision for each change of `schema.py`. A released revision is never edited."""

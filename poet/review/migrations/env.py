"""Alembic runs this file with the connection that `database.py` has opened."""

from alembic import context

context.configure(**context.config.attributes)
context.run_migrations()

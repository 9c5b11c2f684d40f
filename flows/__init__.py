"""Prefect flows. Their tasks run DVC's stages: DVC says what is stale, and Prefect when it runs."""

from poet.utils.environment import configure_process

configure_process()  # before any flow imports Prefect

"""Prefect flows. Their tasks run DVC's stages: DVC says what is stale, and Prefect when it runs."""

import poet  # noqa: F401  (turns Prefect's telemetry off before it is imported)

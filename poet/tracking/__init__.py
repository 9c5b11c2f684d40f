"""All MLflow code."""

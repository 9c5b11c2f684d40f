"""All MLflow code. MLflow reads its telemetry switches as it is imported, so they are set here, ahead of that."""

from poet.utils.environment import silence_telemetry

silence_telemetry()

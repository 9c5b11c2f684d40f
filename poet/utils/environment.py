"""The environment variables that Poet sets. Most libraries read theirs once, as they are imported.

`import poet` sets none. An entry point calls `configure_process`, and library code calls `silence_telemetry` before it
imports a library, or starts a process, that would send something out. A value that the user has set always stays.
"""

import os

TELEMETRY_OFF = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "DVC_NO_ANALYTICS": "1",
    "DVC_STUDIO_OFFLINE": "true",
    "ITERATIVE_DO_NOT_TRACK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # `ray start` otherwise reports that reporting is off
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "AWS_EC2_METADATA_DISABLED": "true",  # "false" turns instance roles back on
}


def configure_process() -> None:
    """Set every variable for a process that is Poet's own. Call it before torch or a service's client is imported."""
    silence_telemetry()
    # Logits are too large for malloc to keep, so without huge pages a third of a CPU step goes to page faults.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def silence_telemetry() -> None:
    """Turn off the libraries' usage reports and metadata probes, in this process and in those that it starts."""
    for name, value in TELEMETRY_OFF.items():
        os.environ.setdefault(name, value)

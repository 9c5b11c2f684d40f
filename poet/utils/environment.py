"""What Poet sets in a process: the garbage collector, and variables that most libraries read as they are imported.

`import poet` sets none. An entry point calls `configure_process`, and library code calls `silence_telemetry` before it
imports a library, or starts a process, that would send something out. A value that the user has set always stays.
"""

import atexit
import gc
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
COLLECTIONS_BEFORE_A_FULL_ONE = 200  # of the middle generation; Python's default is 10


def configure_process() -> None:
    """Set up a process that is Poet's own. Call it before torch or a service's client is imported."""
    silence_telemetry()
    # Logits are too large for malloc to keep, so without huge pages a third of a CPU step goes to page faults.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # After one of NumPy's products, its threads spin for 2**27 cycles by default, on the cores that torch needs next.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
    _collect_less_often()


def silence_telemetry() -> None:
    """Turn off the libraries' usage reports and metadata probes, in this process and in those that it starts."""
    for name, value in TELEMETRY_OFF.items():
        os.environ.setdefault(name, value)


def _collect_less_often() -> None:
    """Keep the garbage collector from going through the libraries' objects again and again, as they load and at exit.

    Young garbage is collected as often as before, so tensors in a cycle do not pile up.
    """
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, COLLECTIONS_BEFORE_A_FULL_ONE)
    atexit.register(gc.freeze)

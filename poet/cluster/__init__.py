"""All Ray code. Ray reads some settings as it is imported, so they are made here, ahead of that.

Every function that a worker runs is defined in this package, which makes this file the workers' entry point too.
"""

import os
import secrets

from poet.utils.environment import configure_process

OWN_CLUSTER_VARIABLE = "POET_RAY_IS_LOCAL"  # set beside RAY_ADDRESS by a flow that started Ray on this machine
CELLS_AT_ONCE_VARIABLE = "POET_CELLS_AT_ONCE"  # set by a flow whose cells share the cluster


def cluster_address() -> str | None:
    """Return the address of the running cluster to use. Without one, a stage starts its own on this machine."""
    address = os.environ.get("RAY_ADDRESS")
    return None if address == "local" else address


configure_process()
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")  # it would copy the workspace without its data
os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.1")  # each report waits for this poll
if not cluster_address():
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on Linux too: one node, on loopback
    os.environ["RAY_AUTH_MODE"] = "token"
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))

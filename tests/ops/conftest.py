import os

import pytest

from tests.support import run


@pytest.fixture(scope="package", autouse=True)
def closed_namespace():
    if os.geteuid() or "UP" in run(".", "ip", "link").replace("DOWN", ""):  # a new namespace has nothing up
        pytest.skip("run `make ops`, as root")
    run(".", "ip", "link", "set", "lo", "up")

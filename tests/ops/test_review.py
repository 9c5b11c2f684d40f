"""The review database on PostgreSQL. It passes the tests that SQLite does, and comes back after an outage."""

import os
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest

from poet.review.database import URL_VARIABLE
from tests.ops.lab import NOBODY
from tests.review.conftest import catalog, in_own_folder, model, reviewer  # noqa: F401
from tests.review.test_decisions import *  # noqa: F403
from tests.support import free_port, run

pytestmark = pytest.mark.ops
AS_NOBODY = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]


class Postgres:
    def __init__(self, folder):
        self.programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
        self.folder = folder
        self.port = free_port()
        os.chown(folder, NOBODY, NOBODY)
        options = ["--username=poet", "--auth=trust", "--encoding=UTF8", "--no-sync"]
        run("/", *AS_NOBODY, self.programs / "initdb", *options, folder)

    def start(self):
        self._control("start", "-l", f"{self.folder}/log", "-o", f"-h 127.0.0.1 -p {self.port} -k {self.folder}")

    def crash(self):
        self._control("stop", "--mode=immediate")

    def new_database(self):
        name = f"db{uuid.uuid4().hex}"
        run("/", self.programs / "createdb", "-h", "127.0.0.1", "-p", self.port, "-U", "poet", name)
        return f"postgresql://poet:secret@127.0.0.1:{self.port}/{name}"

    def _control(self, *arguments):
        command = [*AS_NOBODY, self.programs / "pg_ctl", "-D", self.folder, *arguments]
        subprocess.run(command, cwd="/", check=True, stdout=subprocess.DEVNULL)


@pytest.fixture(scope="module")
def postgres():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        server = Postgres(folder)
        server.start()
        yield server
        server.crash()


@pytest.fixture(autouse=True)
def on_postgres(postgres, monkeypatch, tmp_path):
    monkeypatch.setenv(URL_VARIABLE, postgres.new_database())
    yield
    assert not list(tmp_path.rglob("review.db"))


def test_an_outage_asks_for_a_retry_and_loses_nothing(reviewer, postgres):  # noqa: F811
    decided = reviewer.decide("001", text="Before the outage.")
    seen = reviewer.products()["002"]
    postgres.crash()
    refusal = reviewer.send(seen, id="sent-twice", action="accept", text="During it.")
    postgres.start()
    assert refusal.status_code == 503 and "secret" not in refusal.text
    assert reviewer.send(seen, id="sent-twice", action="accept", text="During it.").json()["status"] == "edited"
    assert reviewer.products()["001"] == decided

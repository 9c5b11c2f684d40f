"""`poet review` as a process of its own, which is killed."""

import subprocess
from contextlib import contextmanager

import httpx
import psutil
import pytest

from poet.review import drafting
from tests.review.support import reviewing, write_products
from tests.support import environment, free_port, listening, on_loopback, wait_until

pytestmark = pytest.mark.slow


@contextmanager
def killed_review(catalog, model):
    """Yield a client. The server then gets `kill -9`, and its model's process must end by itself."""
    port = free_port()
    command = ["poet", "review", catalog, "--model", model, f"--port={port}", "--ban=cheap", "--ban=便宜"]
    process = psutil.Popen(command, env=environment(), stdout=subprocess.PIPE, text=True)
    try:
        assert any("Ctrl-C" in line for line in process.stdout)
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as client:
            yield client
        assert on_loopback(listening(process))
    finally:
        started = process.children(recursive=True)
        process.kill()
    wait_until(lambda: not any(map(_is_alive, started)), 30)


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_kill_9_loses_no_decision_and_captioning_carries_on(model, tmp_path, monkeypatch):
    catalog = write_products(tmp_path / "new.csv", {f"{n:03}": f"name:N{n}|type:top" for n in range(60)})
    with killed_review(catalog, model) as client:
        wait_until(lambda: client.get("/catalogs/1/products").json(), 120)
        drafted = client.get("/catalogs/1/products").json()
        decision = {"id": "before-the-kill", "version": "", "action": "accept", "text": "Ours."}
        decided = client.post(f"/catalogs/1/products/{drafted[0]['key']}/decisions", json=decision).json()

    captioned = []
    caption_rows = drafting.caption_rows
    monkeypatch.setattr(
        drafting, "caption_rows", lambda tasks, job: captioned.extend(tasks) or caption_rows(tasks, job)
    )
    with reviewing(catalog, model) as reviewer:
        assert reviewer.products("accepted") == {decided["id"]: decided}
        assert reviewer.get("progress")["counts"]["pending"] == 59
    assert {task.row for task in captioned}.isdisjoint(product["key"] for product in drafted)

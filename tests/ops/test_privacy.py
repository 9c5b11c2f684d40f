"""With a route that leads only to a packet counter, nothing is sent and nothing listens beyond loopback."""

import socket
import subprocess
import threading
from contextlib import suppress

import httpx
import psutil
import pytest

from poet.utils.environment import TELEMETRY_OFF
from tests.shop import small_workspace
from tests.support import environment, free_port, on_loopback, run, wait_until
from tests.up import Up

pytestmark = pytest.mark.ops
HERE = "192.0.2.1"
GATEWAY = "192.0.2.2"
IPV4 = 0x0800


def command_of(pid):
    with suppress(psutil.Error):
        return pid and " ".join(psutil.Process(pid).cmdline())[:200]


@pytest.fixture
def watched():
    """The destinations of all packets on the default route, and every address listened on, with its process."""
    run(
        ".",
        "sh",
        "-ec",
        f"""
        ip link add out type veth peer name sink; ip link set out arp off up; ip link set sink up
        ip address add {HERE}/24 dev out; ip route add default via {GATEWAY}""",
    )
    sent = []
    listeners = {}
    stop = threading.Event()
    tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(IPV4))
    tap.bind(("sink", IPV4))
    tap.settimeout(0.3)

    def watch():
        while not stop.is_set():
            with suppress(TimeoutError):
                packet = tap.recv(2048)
                sent.append((socket.inet_ntoa(packet[30:34]), packet[54:110]))
            for connection in psutil.net_connections():
                if connection.status == psutil.CONN_LISTEN and not listeners.get(connection.laddr):
                    listeners[connection.laddr] = command_of(connection.pid)

    thread = threading.Thread(target=watch)
    thread.start()
    yield sent, listeners
    stop.set()
    thread.join()
    tap.close()
    run(".", "ip", "link", "delete", "out")


def test_the_watch_notices_a_packet_and_a_listener(watched):
    with socket.socket(type=socket.SOCK_DGRAM) as sender, socket.create_server((HERE, 0)):
        sender.sendto(b"", (GATEWAY, 9))
        wait_until(lambda: watched[0] and watched[1], 10)
    assert watched[0][0][0] == GATEWAY and not on_loopback(watched[1])
    assert "pytest" in next(command for address, command in watched[1].items() if address.ip == HERE)


def test_no_component_calls_out(watched, tmp_path, small_shop, tiny_backbone):
    """The backbone is a folder, so not even the hub is asked. The off switches are Poet's own, not this process's."""
    root = small_workspace(tmp_path / "shop", tiny_backbone, "--catalog", small_shop / "catalog.csv", workers=2)
    with pytest.MonkeyPatch.context() as patch:
        for name in TELEMETRY_OFF:
            patch.delenv(name)
        run(tmp_path, "poet", "init", "another", "--catalog", small_shop / "catalog.csv")
        run(root, "dvc", "repro")
        with Up(root, "--s3") as up:
            up.summary(up.trigger("matrix", models=["nearest"]))
        port = free_port()
        command = ["poet", "serve", "--port", str(port)]
        with subprocess.Popen(command, cwd=root, env=environment(), stdout=subprocess.PIPE, text=True) as server:
            assert any("Ctrl-C" in line for line in server.stdout)
            media = {"media": (small_shop / "videos/00000.mp4").read_bytes()}
            response = httpx.post(f"http://127.0.0.1:{port}/captions", files=media, timeout=60, trust_env=False)
            rebound = httpx.get(f"http://127.0.0.1:{port}/", headers={"Host": "shop.example"}, trust_env=False)
            server.terminate()
    sent, listeners = watched
    assert (response.status_code, rebound.status_code) == (200, 403)
    assert not sent, set(sent)
    exposed = {address: command for address, command in listeners.items() if not on_loopback([address])}
    assert not exposed, exposed
    assert len(listeners) > 30

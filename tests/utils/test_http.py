"""The guard on addresses. Every name resolves as a test says, and no socket leaves the test's own servers."""

import asyncio
import socket

import aiohttp
import pytest

from poet.errors import MediaError
from poet.utils.http import GuardedClient, is_public
from tests.media_server import answering, media_server

PUBLIC = "93.184.216.34"


@pytest.fixture
def server():
    with media_server() as running:
        yield running


@pytest.fixture(autouse=True)
def network(server, monkeypatch):
    """Stand in for DNS and for the internet, where PUBLIC is the test's server. It records each connection."""

    class Network:
        def __init__(self):
            self.names = {}  # the answers for each name; the last one repeats
            self.connected = []

    network = Network()
    connect = socket.socket.connect

    def resolve(host, port, *_, **__):
        answers = network.names[host]
        addresses = answers.pop(0) if len(answers) > 1 else answers[0]
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, port)) for address in addresses.split()]

    def connect_to_own_server(self, address):
        network.connected.append(address[0])
        if address[0] not in (PUBLIC, "127.0.0.1"):
            raise ConnectionRefusedError
        connect(self, server.server_address)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    monkeypatch.setattr(socket.socket, "connect", connect_to_own_server)
    for name in ("http_proxy", "HTTP_PROXY", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    return network


def get(url, *allow_hosts):
    async def read():
        async with GuardedClient(allow_hosts) as client, client.get(url, {}) as reply:
            return await reply.response.read()

    return asyncio.run(read())


def test_only_the_internets_addresses_are_public():
    private = """0.0.0.0 127.0.0.1 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1 255.255.255.255
        :: ::1 fe80::1 fc00::1 fec0::1 ff0e::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::10.0.0.1 2002:a00:1:: 2130706433"""
    assert not list(filter(is_public, private.split()))
    assert all(map(is_public, [PUBLIC, f"::ffff:{PUBLIC}", f"64:ff9b::{PUBLIC}", "2606:2800:220:1::1"]))


@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]", "[::ffff:127.0.0.1]", "inside.test", "me@inside.test"])
def test_a_private_address_is_refused_without_a_connection(host, server, network):
    network.names["inside.test"] = ["127.0.0.1 127.0.0.2"]
    with pytest.raises(MediaError, match=r"not a public address.*--allow-host"):
        get(f"http://{host}:{server.server_port}/a.png", "other.test", "127.0.0.1:1")
    assert not network.connected


@pytest.mark.parametrize("host", ["2130706433", "127.1", "0x7f.1", "0177.0.0.1"])
def test_loopback_in_another_spelling_gets_no_connection(host, server, network):
    network.names[host] = ["127.0.0.1"]
    with pytest.raises(MediaError):
        get(f"http://{host}:{server.server_port}/a.png")
    assert not network.connected


def test_an_allowed_host_is_reached_by_its_name_or_with_its_port(server):
    url = server.url("/a.png", b"photo")
    assert get(url, "127.0.0.1") == get(url, f"127.0.0.1:{server.server_port}") == b"photo"


@pytest.mark.parametrize("allowed", [(), ("shop.test",)])
def test_a_redirect_is_guarded_too(allowed, server, network):
    network.names["shop.test"] = [PUBLIC]
    server.faults["/a.png"] = [answering(302, Location=server.url("/secret", b"secret"))]
    with pytest.raises(MediaError, match=r"--allow-host 127\.0\.0\.1"):
        get("http://shop.test/a.png", *allowed)
    assert network.connected == [PUBLIC]


def test_a_name_cannot_turn_private_between_the_check_and_the_connection(server, network):
    network.names["shop.test"] = [f"127.0.0.1 {PUBLIC}", "127.0.0.1"]
    server.url("/a.png", b"photo")
    assert get("http://shop.test/a.png") == b"photo"
    assert network.connected == [PUBLIC]


@pytest.mark.parametrize(
    ("location", "reason"), [("/a.png", "more than 10 redirects"), ("file:///a.png", "not a valid")]
)
def test_a_redirect_leads_neither_in_circles_nor_to_a_file(location, reason, server):
    server.faults["/a.png"] = [answering(301, Location=location)] * 20
    with pytest.raises(MediaError, match=reason):
        get(server.url("/a.png"), "127.0.0.1")


@pytest.mark.parametrize("url", ["http://", "http://[/a", "http://xn--/a", "http://shop.test:99999/a"])
def test_a_malformed_url_is_only_a_dead_link(url):
    with pytest.raises(MediaError, match="not a valid"):
        get(url)


def test_a_signed_link_is_sent_as_written_and_other_text_is_escaped(server):
    server.url("/%E7%BA%A2%20a.png?key=a%2Fb%3D%7E", b"photo")
    assert get(server.url("/红 a.png?key=a%2Fb%3D%7E#top"), "127.0.0.1") == b"photo"


def test_only_an_allowed_host_goes_through_the_proxy(server, network, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", server.url(""))
    network.names |= {"shop.test": ["127.0.0.1"], "blocked.test": ["93.184.216.35"]}
    server.files["http://shop.test/a.png"] = b"photo"
    with pytest.raises(MediaError, match="not a public address"):
        get("http://shop.test/a.png")
    with pytest.raises(aiohttp.ClientConnectorError) as failure:
        get("http://blocked.test/a.png")
    assert failure.value.__notes__ == ["to use your proxy, add --allow-host blocked.test"]
    assert not server.connections
    assert get("http://shop.test/a.png", "shop.test") == b"photo"

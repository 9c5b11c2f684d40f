"""An HTTP client for URLs that strangers may have written. It connects only to public addresses and allowed hosts."""

import socket
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from ipaddress import IPv6Address, ip_address, ip_network
from typing import Any, Self
from urllib.parse import quote, urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from poet.errors import MediaError

CONNECT_SECONDS = 10
SILENCE_SECONDS = 30
MAX_REDIRECTS = 10

_REDIRECTS = (301, 302, 303, 307, 308)
_HEADERS = {"User-Agent": "Poet (catalogue media download)", "Accept-Encoding": "identity"}
_URL_PUNCTUATION = "%/?:@!$&'()*+,;=[]"
_GLOBAL_IPV6 = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
_AZURE_HOST_AGENT = ip_address("168.63.129.16")  # in a public range, but only reached from within a virtual machine


class _NotPublic(PermissionError):
    """An OSError, since aiohttp passes on no other kind from a socket factory."""


def is_public(written: str) -> bool:
    """Return whether an IP address is on the internet. An IPv4 address within an IPv6 one decides for it."""
    try:
        address = ip_address(written)
    except ValueError:
        return False
    if isinstance(address, IPv6Address):
        translated = ip_address(address.packed[-4:]) if address in _NAT64 else None
        if within := address.ipv4_mapped or address.sixtofour or translated:
            return is_public(str(within))
        return address.is_global and address in _GLOBAL_IPV6
    return address.is_global and not address.is_multicast and address != _AZURE_HOST_AGENT


@dataclass
class Reply:
    """The answer at the end of a URL's redirects."""

    response: aiohttp.ClientResponse
    allowed_hosts: list[str] = field(default_factory=list)  # those of the client's that it was reached through


class GuardedClient:
    """Sends GET requests. `allow_hosts` has the hosts that need not be public, each as HOST or HOST:PORT.

    A proxy would choose the address itself, out of the guard's sight. So proxy variables apply to allowed hosts only.
    """

    def __init__(self, allow_hosts: Collection[str]) -> None:
        self.allow_hosts = allow_hosts
        self.proxies = getproxies()

    async def __aenter__(self) -> Self:
        self.guarded = _open_session(socket_factory=_public_socket)
        self.unguarded = _open_session()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.guarded.close()
        await self.unguarded.close()

    @asynccontextmanager
    async def get(self, address: str, headers: Mapping[str, str]) -> AsyncIterator[Reply]:
        """Yield the reply, with its body unread. Raises MediaError for a refused URL, and aiohttp's errors."""
        allowed_hosts = []
        for _ in range(MAX_REDIRECTS + 1):
            url = _parse(address)
            allowed_as = [name for name in self.allow_hosts if _names_host(name, url)]
            allowed_hosts += allowed_as
            async with await self._send(url, headers, is_allowed=bool(allowed_as)) as response:
                if response.status not in _REDIRECTS or "Location" not in response.headers:
                    yield Reply(response, allowed_hosts)
                    return
                address = _join(address, response.headers["Location"])
        raise MediaError(f"more than {MAX_REDIRECTS} redirects")

    async def _send(self, url: URL, headers: Mapping[str, str], is_allowed: bool) -> aiohttp.ClientResponse:
        session = self.unguarded if is_allowed else self.guarded
        proxy = self._proxy_for(url) if is_allowed else None
        try:
            return await session.get(url, headers=headers, allow_redirects=False, proxy=proxy)
        except aiohttp.ClientConnectorError as error:
            if type(error) is aiohttp.ClientConnectorError and isinstance(error.os_error, _NotPublic):
                raise MediaError(f"not a public address; if you trust it, add --allow-host {url.host}") from None
            if not is_allowed and self._proxy_for(url):
                error.add_note(f"to use your proxy, add --allow-host {url.host}")
            raise
        except ValueError:  # such as a host's name that is too long to look up
            raise MediaError("not a valid URL") from None

    def _proxy_for(self, url: URL) -> str | None:
        proxy = self.proxies.get(url.scheme)
        if not proxy or proxy_bypass(url.host or ""):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"


def _open_session(**connector_options: Any) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(resolver=aiohttp.ThreadedResolver(), **connector_options),
        headers=_HEADERS,
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=SILENCE_SECONDS),
    )


def _public_socket(address_info: aiohttp.AddrInfoType) -> socket.socket:
    """Check the very address that is about to be connected to, so that no later look-up can give another."""
    family, kind, protocol, _, (address, *_) = address_info
    if not is_public(str(address)):
        raise _NotPublic("not a public address")
    return socket.socket(family, kind, protocol)


def _parse(address: str) -> URL:
    """Escape only what a URL may not hold. yarl would also undo escapes, which breaks a signed link."""
    with suppress(ValueError):
        parts = urlsplit(address)
        origin = URL(f"{parts.scheme}://{parts.netloc}")
        if origin.scheme in ("http", "https") and origin.host:  # which raises for a name that is no valid IDNA
            target = f"{parts.path}?{parts.query}" if parts.query else parts.path
            escaped = quote(target, safe=_URL_PUNCTUATION, errors="surrogateescape")
            return URL(f"{origin}{escaped}", encoded=True)
    raise MediaError("not a valid http or https URL")


def _join(address: str, location: str) -> str:
    try:
        return urljoin(address, location)
    except ValueError:
        raise MediaError("it redirects to no valid URL") from None


def _names_host(name: str, url: URL) -> bool:
    spellings = (url.host, url.raw_host, url.host_subcomponent, f"{url.host_subcomponent}:{url.port}")
    return name.lower() in spellings

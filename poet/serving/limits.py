"""Who may ask, and for how much."""

import ipaddress
from contextlib import suppress
from dataclasses import dataclass

MAX_FILES = 64
MAX_TEXT = 20_000


@dataclass(frozen=True)
class Limits:
    upload_bytes: int
    queue: int  # requests that are being received, waiting or running
    token: str = ""  # without one, only requests addressed to loopback are answered


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"

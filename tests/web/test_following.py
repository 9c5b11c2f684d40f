"""A server follows an alias."""

from contextlib import nullcontext
from unittest.mock import Mock

import pytest

from poet import PoetError
from poet.web import following
from poet.web.following import Follower


class Server:
    def __init__(self):
        self.held = "1"
        self.tried = []

    def version(self):
        return self.held

    def switch(self, version, folder, options):
        self.tried.append(version)
        if version == "broken":
            raise PoetError("it could not be loaded")
        self.held = version


def poll(monkeypatch, name, answers):
    """Return a server that has been polled once for each of the registry's answers."""
    server = Server()
    monkeypatch.setattr(following, "resolve_model", lambda *_: nullcontext((None, None)))
    follower = Follower(name, server, trust_code=False)
    for answer in answers:
        monkeypatch.setattr(following, "pin_version", Mock(side_effect=[answer]))
        follower.poll()
    return server


def test_a_broken_version_is_tried_once_and_the_next_is_taken(monkeypatch):
    server = poll(monkeypatch, None, ["1", "broken", "broken", "3", "3", "1"])
    assert server.tried == ["broken", "3", "1"]


def test_a_broken_version_is_tried_again_later(monkeypatch):
    monkeypatch.setattr(following, "RETRY_SECONDS", 0)
    assert poll(monkeypatch, None, ["broken", "broken"]).tried == ["broken", "broken"]


def test_a_registry_that_is_down_is_reported_once(monkeypatch, caplog):
    down = OSError("no answer")
    assert poll(monkeypatch, "models:/shop@live", [down, down, "2"]).held == "2"
    assert caplog.text.count("keeps its model: no answer") == 1


@pytest.mark.parametrize("name", ["models:/shop/1", "models/shop/poet@2/0", "openai:model@latest"])
def test_any_other_name_is_not_followed(name, monkeypatch):
    assert poll(monkeypatch, name, ["2"]).tried == []

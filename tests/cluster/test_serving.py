"""The one private part of Ray that Poet patches."""

import inspect

import pytest

pytest.importorskip("ray.serve")


def test_a_replicas_own_port_is_opened_on_loopback(monkeypatch):
    from ray.serve._private import replica

    from poet.cluster.serving import _keep_replica_on_loopback

    assert 'add_port_to_grpc_server(self._server, "[::]:0")' in inspect.getsource(replica)
    monkeypatch.setattr(replica, "add_port_to_grpc_server", lambda server, address: address)
    _keep_replica_on_loopback()
    assert replica.add_port_to_grpc_server(None, "[::]:0") == "127.0.0.1:0"

"""The choice of gloo's network interface, where one machine suffices to test it."""

import os
from unittest import mock

import pytest

from slowvid.engine.cluster import network_interface
from slowvid.engine.cluster.rendezvous import connect


def chosen_interface(other_ranks_address, **variables):
    store = connect("127.0.0.1", 0, timeout=10, serve=True)
    store.set("address/1", other_ranks_address)
    with mock.patch.dict(os.environ, variables, clear=True):
        network_interface.set_gloo_interface(
            store, "127.0.0.1", store.port, rank=0, world_size=2, timeout=10
        )
        assert store.get("address/0") == b"127.0.0.1"
        return os.environ.get("GLOO_SOCKET_IFNAME")


@pytest.mark.parametrize("address", ["127.0.0.1", "127.0.1.1", "::1"])
def test_one_machine_keeps_gloos_default(address):
    assert chosen_interface(address) is None


def test_the_users_interface_is_kept(monkeypatch):
    monkeypatch.setattr(network_interface, "_local_address_towards", lambda *_: "127.0.0.1")
    assert chosen_interface("192.0.2.1") in ("lo", "lo0")
    assert chosen_interface("192.0.2.1", GLOO_SOCKET_IFNAME="ib0") == "ib0"

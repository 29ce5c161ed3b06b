"""Choosing the network interface on which gloo listens for the other ranks.

Left alone, gloo listens on the address of the machine's host name. On Debian and Ubuntu that is
often the loopback address 127.0.1.1, which other machines cannot reach.
"""

import ipaddress
import os
import socket

import psutil
import torch.distributed as dist


def set_gloo_interface(
    store: dist.Store, host: str, port: int, rank: int, world_size: int, timeout: float
) -> None:
    """Set `GLOO_SOCKET_IFNAME` to the interface that reaches the job's other machines.

    The variable is left alone if the user has set it, or if all ranks reach the store through
    loopback, as on a single machine. All ranks must call this.

    Args:
        store: The job's key-value store.
        host: The name or address of the machine that serves the store.
        port: The store's port.
        rank: This process's rank.
        world_size: The number of ranks.
        timeout: The longest wait for a connection to the store, in seconds.
    """
    with socket.create_connection((host, port), timeout) as connection:
        address = connection.getsockname()[0]
    store.set(f"address/{rank}", address)
    if os.environ.get("GLOO_SOCKET_IFNAME"):
        return
    if _is_loopback(address):
        # This machine serves the store, so follow the route to a rank on another machine instead.
        keys = [f"address/{other_rank}" for other_rank in range(world_size)]
        all_addresses = [value.decode() for value in store.multi_get(keys)]
        remote_addresses = [other for other in all_addresses if not _is_loopback(other)]
        if not remote_addresses:
            return
        address = _local_address_towards(remote_addresses[0], port)
    if interface := _interface_with(address):
        os.environ["GLOO_SOCKET_IFNAME"] = interface


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def _local_address_towards(remote_address: str, port: int) -> str | None:
    """Return the address from which this machine would send, or None if it has no route."""
    family = socket.AF_INET6 if ":" in remote_address else socket.AF_INET
    try:
        with socket.socket(family, socket.SOCK_DGRAM) as udp:
            udp.connect((remote_address, port))  # This looks up the route, and sends nothing.
            return udp.getsockname()[0]
    except OSError:
        return None


def _interface_with(address: str | None) -> str | None:
    """Return the name of the network interface that has this address."""
    for name, entries in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in entries):
            return name
    return None

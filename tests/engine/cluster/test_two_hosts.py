"""Two network namespaces, joined by a veth pair, stand for two machines."""

import os
import shutil
import subprocess

import pytest

from tests.engine.cluster.launching import finish, start
from tests.engine.runs import TOY, assert_same_state
from tests.support import Ranks, records, run_command, wait_for

ADDRESSES = ("10.213.0.1", "10.213.0.2")


def ip(*words):
    subprocess.run(["ip", *words], check=True, capture_output=True)


@pytest.fixture
def hosts():
    names = [f"slowvid{os.getpid()}-{number}" for number in (0, 1)]
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", names[0]]).returncode:
        pytest.skip("needs iproute2 and the right to make network namespaces")
    try:
        ip("netns", "add", names[1])
        ip("-n", names[0], "link", "add", "wire", "type", "veth", "peer", "wire", "netns", names[1])
        for name, address in zip(names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", "wire")
            ip("-n", name, "link", "set", "lo", "up")
            ip("-n", name, "link", "set", "wire", "up")
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])


@pytest.mark.slow
def test_a_cut_link_ends_both_hosts_and_a_restart_finishes(tmp_path, hosts):
    def start_both(delay):
        options = ["--num_shards", 2, "--init_method", f"tcp://{ADDRESSES[0]}:29555"]
        options += ["TRAIN.BATCH_SIZE", 3, "DIST_TIMEOUT", 20, "TOY.DELAY", delay]
        commands = [run_command(TOY, tmp_path / str(i), *options, "--shard_id", i) for i in (0, 1)]
        return [
            start(["ip", "netns", "exec", host, *command], GLOO_SOCKET_IFNAME="wire")
            for host, command in zip(hosts, commands, strict=True)
        ]

    shards = start_both(delay=0.5)
    wait_for((tmp_path / "0/metrics.jsonl").exists)
    ip("-n", hosts[1], "link", "set", "wire", "down")
    (status, output), (other_status, other_output) = map(finish, shards)
    assert status == 1 and "error: Lost contact with rank 1 (shard 1)" in output
    assert other_status == 1 and "error: Lost contact with shard 0" in other_output

    ip("-n", hosts[1], "link", "set", "wire", "up")
    (status, output), (other_status, _) = map(finish, start_both(delay=0))
    assert status == other_status == 0 and "Resuming from" in output
    Ranks(TOY, tmp_path / "undisturbed", count=2).succeed()
    assert_same_state(tmp_path / "0", tmp_path / "undisturbed")


@pytest.mark.slow
@pytest.mark.parametrize("own_address_of_shard_0", [ADDRESSES[0], "127.0.1.1"])
def test_gloo_finds_the_interface_between_the_hosts(tmp_path, hosts, own_address_of_shard_0):
    """On Debian, shard 0's name is 127.0.1.1 to itself, and its real address to the others."""
    shards = []
    for shard, address in enumerate([own_address_of_shard_0, ADDRESSES[0]]):
        options = [
            "--num_shards",
            2,
            "--shard_id",
            shard,
            "--init_method",
            f"tcp://{address}:29555",
        ]
        options += ["TRAIN.BATCH_SIZE", 3, "DIST_TIMEOUT", 120]
        command = run_command(TOY, tmp_path / str(shard), *options)
        in_host = ["ip", "netns", "exec", hosts[shard], "env", "-u", "GLOO_SOCKET_IFNAME"]
        shards.append(start([*in_host, *command]))
    (status, output), (other_status, other_output) = map(finish, shards)
    assert status == other_status == 0, output + other_output
    assert "World size 2" in output and records(tmp_path / "0", "train_epoch")

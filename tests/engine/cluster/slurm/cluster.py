"""A real Slurm of two nodes, in a folder and in a network namespace that has only loopback."""

import contextlib
import os
import re
import signal
import stat
import subprocess
import tempfile
from pathlib import Path

import psutil

PROGRAMS = ("ip", "nsenter", "munged", "slurmctld", "slurmd", "sbatch")
NODES = ("127.0.0.1", "127.0.0.2")  # Names that resolve.

_CONFIG = """
ClusterName=slowvid
SlurmctldHost=localhost
# A requeued job waits until its credential has expired.
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2,batch_sched_delay=0
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
# A step that has lost --cpus-per-task then gets one core.
TaskPluginParam=Cores
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
MailProg=/bin/true
GresTypes=gpu
NodeName=DEFAULT Sockets=1 CoresPerSocket=2 Gres=gpu:2
NodeName=127.0.0.1 Port=6820
NodeName=127.0.0.2 Port=6821
PartitionName=all Nodes=ALL Default=YES
"""


class Cluster:
    def __init__(self, folder, namespace, env):
        self.folder, self._namespace = folder, namespace
        self._env = {name: it for name, it in env.items() if not name.startswith("SLURM_")}
        self._env["SLURM_CONF"] = str(folder / "slurm.conf")

    def start(self, *command, **options):
        words = ["nsenter", f"--net=/run/netns/{self._namespace}", *map(str, command)]
        return subprocess.Popen(words, env=self._env, text=True, **options)

    def run(self, *command, **options):
        """Return the exit status, and all that was printed."""
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        process = self.start(*command, **pipes, **options)
        output = process.communicate(timeout=600)[0]
        return process.returncode, output

    def ask(self, *command, **options):
        status, output = self.run(*command, **options)
        assert status == 0, output
        return output.strip()

    def job(self, number):
        return dict(re.findall(r"(\w+)=(\S*)", self.ask("scontrol", "show", "job", number)))


@contextlib.contextmanager
def running_cluster(env):
    namespace = f"slowvid-slurm{os.getpid()}"
    with tempfile.TemporaryDirectory(prefix="slurm") as folder:  # A socket's path must be short.
        cluster = Cluster(Path(folder), namespace, env)
        subprocess.run(["ip", "netns", "add", namespace], check=True)
        try:
            cluster.ask("ip", "link", "set", "lo", "up")
            # Slurm resolves names with AI_ADDRCONFIG, for which 127.0.0.1 does not count.
            cluster.ask("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
            _configure(cluster.folder)
            _start_daemons(cluster)
            yield cluster
        finally:
            _end_all_in(namespace)
            subprocess.run(["ip", "netns", "delete", namespace], check=True)


def _configure(folder):
    (folder / "slurm.conf").write_text(_CONFIG.format(folder=folder))
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    # Slurm hands out any device files as GPUs, and sets CUDA_VISIBLE_DEVICES by them.
    for number in (0, 1):
        os.mknod(folder / f"gpu{number}", stat.S_IFCHR | 0o600, os.stat(os.devnull).st_rdev)
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1]\n")


def _start_daemons(cluster):
    files = ("key-file", "socket", "pid-file", "log-file", "seed-file")
    folder = cluster.folder
    folder.chmod(0o755)
    cluster.ask("munged", *(f"--{it}={folder}/munge.{it.removesuffix('-file')}" for it in files))
    cluster.ask("slurmctld", "-L", folder / "slurmctld.log")
    for node in NODES:
        cluster.ask("slurmd", "-N", node, "-L", folder / f"{node}.log")


def _end_all_in(namespace):
    """The daemons, and whatever jobs they still run. Nothing else lives in the namespace."""
    for pid in subprocess.check_output(["ip", "netns", "pids", namespace]).split():
        with contextlib.suppress(psutil.NoSuchProcess):
            psutil.Process(int(pid)).send_signal(signal.SIGKILL)

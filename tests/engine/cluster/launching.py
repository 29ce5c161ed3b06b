"""Starting tools/run_net.py as a user would, and waiting for it."""

import subprocess

from tests.support import ENV, ROOT


def start(command, **env):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, cwd=ROOT, env={**ENV, **env}, start_new_session=True, **pipes)


def finish(process):
    output = process.communicate(timeout=300)[0]
    assert "Traceback" not in output, output
    return process.returncode, output

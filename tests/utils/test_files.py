import csv
import errno
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from slowvid.utils.errors import UserError
from slowvid.utils.files import atomic_write, build_once, locked, write_csv
from slowvid.utils.outputs import set_aside


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(ZeroDivisionError), atomic_write(str(path), "w") as file:
        file.write("new")
        raise ZeroDivisionError
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_text_does_not_become_a_formula(tmp_path):
    write_csv(str(tmp_path / "table.csv"), ["name", "x"], [["=1+1", -2], ["a,b", None]])
    assert (tmp_path / "table.csv").read_text() == 'name,x\n\'=1+1,-2\n"a,b",\n'


def test_a_carriage_return_does_not_start_a_row_with_a_formula(tmp_path):
    write_csv(str(tmp_path / "table.csv"), (), [["a\r=1+1"], ["-abc"], ["-a()"]], exempt=r"-\w+")
    with open(tmp_path / "table.csv", newline="") as file:
        assert list(csv.reader(file)) == [["a\r=1+1"], ["-abc"], ["'-a()"]]


def test_a_killed_job_frees_its_lock_although_its_workers_live(tmp_path):
    job = (
        "import os, sys; from slowvid.utils.files import locked\n"
        "with locked(sys.argv[1], 'it'):\n"
        "    os.fork() or print(flush=True); sys.stdin.read()"
    )
    path, pipes = str(tmp_path / "lock"), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", job, path], **pipes) as process:
        process.stdout.readline()
        with pytest.raises(UserError, match=f"process {process.pid} on"), locked(path, "it"):
            pass
        process.kill()
        process.wait()
        with locked(path, "it"):
            assert (tmp_path / "lock").read_text().startswith(f"process {os.getpid()} on")


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_still_works(tmp_path, monkeypatch, caplog, code):
    monkeypatch.setattr("fcntl.flock", mock.Mock(side_effect=OSError(code, "No locks")))
    assert os.path.isdir(build_once(str(tmp_path / "data"), lambda folder: None))
    assert "has no file locks" in caplog.text


def test_without_locks_two_builders_do_not_spoil_each_others_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("fcntl.flock", mock.Mock(side_effect=OSError(errno.ENOSYS, "No locks")))

    def write(folder, overtaken=True):
        Path(folder, "first").touch()
        if overtaken:
            build_once(str(tmp_path / "data"), lambda other: write(other, overtaken=False))
        Path(folder, "second").touch()

    assert sorted(os.listdir(build_once(str(tmp_path / "data"), write))) == ["first", "second"]
    assert not list(tmp_path.glob("*.partial"))


def test_an_output_in_the_working_folder_is_moved_back_after_a_failure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scores.csv").write_text("edited")
    with pytest.raises(ValueError, match="the real error"), set_aside(["scores.csv"]):
        raise ValueError("the real error")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"scores.csv": "edited"}

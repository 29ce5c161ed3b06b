import contextlib
import shutil
from pathlib import Path

import pytest

from tests.engine.job.support import CONFIG, run, write_videos


@pytest.fixture(scope="session")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first_run")
    with contextlib.chdir(folder):
        Path("c.yaml").write_text(CONFIG)
        write_videos("videos")
        run("first")
    return folder


@pytest.fixture(autouse=True)
def beside_a_finished_run(first_run, tmp_path, monkeypatch):
    """The working folder has c.yaml, videos/ and the run first/, all moved there since."""
    shutil.copytree(first_run, tmp_path, dirs_exist_ok=True)
    [split] = (tmp_path / "first/splits").iterdir()
    split.write_text(split.read_text().replace(str(first_run), str(first_run / "gone")))
    monkeypatch.chdir(tmp_path)

"""The wheel, installed on its own and used from another folder."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.docs.folder import prepare_folder
from tests.docs.pages import blocks, example, slowvid_commands
from tests.support import ENV, ROOT, records

pytestmark = pytest.mark.wheel

PROJECTS = sorted(path.parent.parent.name for path in ROOT.glob("projects/*/configs/demo.yaml"))
# CI has not the minutes for each project's whole demo.
SHORT = (
    "SOLVER.MAX_ITER",
    "3",
    "SOLVER.WARMUP_EPOCHS",
    "0",
    "VAL.MAX_SAMPLES",
    "4",
    "TEST.MAX_SAMPLES",
    "4",
)


def generated_files(folder, names):
    patterns = [".*", "*.egg-info", "build", "dist", "output"]
    if folder == str(ROOT):  # Deeper down, `runs` is a package.
        patterns.append("runs")
    return shutil.ignore_patterns(*patterns)(folder, names)


@pytest.fixture(scope="session")
def scripts(tmp_path_factory):
    """The bin/ of a new environment. It borrows this one's libraries, but not its slowvid."""
    folder = tmp_path_factory.mktemp("installed")
    shutil.copytree(ROOT, folder / "source", ignore=generated_files)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run(
        [*pip, "wheel", "--no-deps", "--wheel-dir", folder, folder / "source"], check=True
    )
    shutil.rmtree(folder / "source")
    venv.create(folder / "env", symlinks=True)
    target = ["--python", folder / "env/bin/python"]
    subprocess.run([*pip, *target, "install", "--no-deps", *folder.glob("*.whl")], check=True)
    [packages] = folder.glob("env/lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    where = [folder / "env/bin/python", "-c", "import slowvid; print(slowvid.__file__)"]
    assert subprocess.check_output(where, cwd=folder, text=True).startswith(str(packages))
    return folder / "env/bin"


@pytest.fixture
def slowvid(scripts, tmp_path):
    def run(*words):
        result = subprocess.run(
            [scripts / "slowvid", *words], cwd=tmp_path, env=ENV, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
def test_the_walkthrough_as_typed(scripts, tmp_path):
    (tmp_path / "confidence.py").write_text(example("../README.md", "confidence.py"))
    env = {**ENV, "PATH": os.pathsep.join([str(scripts), ENV["PATH"]])}

    def output_of(script):
        result = subprocess.run(
            ["bash", "-ec", script], cwd=tmp_path, env=env, input="", capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.splitlines()

    page = blocks(ROOT / "docs/walkthrough.md")
    outputs = [output_of(text) for language, text in page if language == "sh"]
    checked, trained, _, predicted, events, tested_again = outputs
    assert checked[-1] == "Every video is readable."
    assert len(trained) < 40 and all(len(line) <= 120 or "output/demo" in line for line in trained)
    run = tmp_path / "output/demo/classify"
    assert records(run, "test_final")[0]["top1_acc"] > 90
    assert "Confusion" in (run / "report.html").read_text()
    assert [line.split()[1] for line in predicted] == ["left", "fast_right"]
    # The scores depend a little on the kind of CPU, but the times and classes do not.
    [shown] = [text.splitlines() for _, text in page if text.startswith("joined.mp4")]
    assert [line.split()[:-1] for line in events] == [line.split()[:-1] for line in shown]
    assert any(line.split()[:1] == ["confidence"] for line in tested_again)


@pytest.mark.parametrize("project", PROJECTS)
def test_each_projects_demo(slowvid, tmp_path, project):
    slowvid("run", "--cfg", f"projects/{project}/configs/demo.yaml", "OUTPUT_DIR", "out", *SHORT)
    assert records(tmp_path / "out", "test_final")


def test_the_readmes_way_from_class_folders_to_an_export(slowvid, tmp_path, monkeypatch):
    prepare_folder(tmp_path)
    monkeypatch.setitem(ENV, "XDG_CACHE_HOME", str(tmp_path / "cache"))
    for language, text in blocks(ROOT / "README.md"):
        for words in slowvid_commands(text) if language == "sh" else ():
            if "configs/Kinetics" not in " ".join(words):  # tests/docs/test_readme.py runs those.
                slowvid(*words)
    assert "Confusion" in (tmp_path / "runs/mine/report.html").read_text()
    assert (tmp_path / "model.onnx").stat().st_size > 1000

"""The wheel, installed on its own and used from another folder."""

import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.docs.folder import prepare_folder
from tests.docs.pages import blocks, slowvid_commands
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


def test_the_demo_and_what_follows_it(slowvid, tmp_path):
    lines = slowvid("run", "--cfg", "configs/demo/classify.yaml").splitlines()
    assert len(lines) < 40 and all(len(line) <= 120 or "output/demo" in line for line in lines)
    run = tmp_path / "output/demo/classify"
    assert records(run, "test_final")[0]["top1_acc"] > 90
    [video] = run.glob("moving_digits*/test/0000.mp4")
    [names] = run.glob("moving_digits*/classes.txt")
    assert slowvid("predict", run, video).startswith(
        f"{video}  {names.read_text().splitlines()[0]} "
    )
    slowvid("report", run)
    assert "Confusion" in (run / "report.html").read_text()


@pytest.mark.parametrize("project", PROJECTS)
def test_each_projects_demo(slowvid, tmp_path, project):
    slowvid("run", "--cfg", f"projects/{project}/configs/demo.yaml", "OUTPUT_DIR", "out", *SHORT)
    assert records(tmp_path / "out", "test_final")


def test_the_readmes_way_from_class_folders_to_an_export(slowvid, tmp_path, monkeypatch):
    prepare_folder(tmp_path)
    monkeypatch.setitem(ENV, "XDG_CACHE_HOME", str(tmp_path / "cache"))
    for language, text in blocks(ROOT / "README.md"):
        for words in slowvid_commands(text) if language == "sh" else ():
            slowvid(*words)
    assert "Confusion" in (tmp_path / "runs/mine/report.html").read_text()
    assert (tmp_path / "model.onnx").stat().st_size > 1000

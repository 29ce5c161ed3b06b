"""Which files run when a user names a module, or works in someone else's folder."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest

from slowvid.cli import main
from slowvid.utils.plugins import import_class, import_plugin
from tests.support import ENV

TRAP = "open(__file__ + '.ran', 'w').close()\nraise ImportError\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    before = set(sys.modules)
    yield tmp_path
    for name in set(sys.modules) - before:
        if name.startswith("own_"):
            del sys.modules[name]


@pytest.mark.parametrize("name", ["json", "own_model.py", "own_model"])
def test_naming_a_module_lets_no_library_import_its_neighbours(folder, name):
    (folder / "own_model.py").write_text("")
    (folder / "optional_extra.py").write_text(TRAP)
    import_plugin(name, "PROJECTS")
    with pytest.raises(ModuleNotFoundError):
        import optional_extra  # noqa: F401
    assert not list(folder.glob("*.ran"))


@pytest.mark.parametrize("name", ["own_package.metrics.Mine", "code/own_file.py:Mine"])
def test_ones_own_modules_import_each_other_also_late_and_in_spawned_workers(folder, name):
    home = folder / "code" if ".py" in name else folder
    (home / "own_package").mkdir(parents=True)
    code = (
        "from own_base import Base\n"
        "class Mine:\n"
        "    def __call__(self, base=None):\n"
        "        import own_late\n"
        "        return own_late.ANSWER\n"
        "    base = Base\n"
    )
    (home / "own_file.py").write_text(code)
    (home / "own_package/metrics.py").write_text(code)
    (home / "own_base.py").write_text("class Base: pass")
    (home / "own_late.py").write_text("ANSWER = 42")
    mine = import_class(name, "METRICS")()
    context = multiprocessing.get_context("spawn")
    # As a loader's worker does, it imports slowvid before it meets the user's class.
    with ProcessPoolExecutor(1, context, import_plugin, ("json", "")) as pool:
        assert pool.submit(mine, mine.base).result() == mine() == 42


@pytest.mark.parametrize("module", ["slowvid", "slowvid.cli.arguments"])
def test_python_dash_m_imports_nothing_from_the_working_folder(folder, module):
    for name in ("argparse", "difflib"):
        (folder / f"{name}.py").write_text(TRAP)
    subprocess.run([sys.executable, "-m", module, "--help"], env=ENV, check=True)
    assert not list(folder.glob("*.ran"))


def test_a_users_own_program_keeps_its_working_folder(folder):
    (folder / "own_program").mkdir()
    (folder / "own_program/__init__.py").write_text("import slowvid")
    (folder / "own_program/__main__.py").write_text("import own_helper; print(own_helper.ANSWER)")
    (folder / "own_helper.py").write_text("ANSWER = 42")
    command = [sys.executable, "-m", "own_program", "-m", "slowvid"]
    assert subprocess.check_output(command, env=ENV) == b"42\n"


def test_a_commands_spawned_workers_import_nothing_from_the_working_folder(folder, monkeypatch):
    for name in ("multiprocessing", "pickle", "signal"):
        (folder / f"{name}.py").write_text(TRAP)
    worker = multiprocessing.get_context("spawn").Process(target=print)
    monkeypatch.setattr("slowvid.cli.extract.main", lambda _: worker.start())
    main(["extract"])
    worker.join()
    assert worker.exitcode == 0 and not list(folder.glob("*.ran"))

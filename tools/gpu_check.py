"""Run the GPU tests, the profile and the benchmark, on a machine with torch but no network.

Start this with the Python that has torch. It installs the wheels and the checkout into an
environment of its own, which also sees that Python's packages. Each part ends within ten minutes.
Options that are not listed here go to the profile and the benchmark.
"""

import argparse
import contextlib
import os
import re
import signal
import site
import subprocess
import sys
import sysconfig
import time
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PARTS = ("tests", "profile", "benchmark")
_MODULES = {"profile": "benchmarks.gpu.step_profile", "benchmark": "benchmarks.gpu.speed"}
# The first part includes the installation. The rest of ten minutes is left for ending a part.
_SECONDS_FOR_A_PART = 560
_SECONDS_TO_END = 15


def main() -> None:
    part_started = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--wheels", type=Path, default=Path("wheels"), help="what `make gpu-wheels` has collected")
    add("--env", type=Path, default=Path(".venv-gpu"), help="where to install them")
    add("--out", type=Path, default=Path("output/gpu"), help="the folder for the results")
    add("--toy", action="store_true", help="tiny models, to see that it runs; needs no GPU")
    add("--resume", action="store_true", help="keep the benchmark's rows, and run the missing ones")
    args, options = parser.parse_known_args()
    wheels = sorted(args.wheels.resolve().glob("*.whl"))
    if not wheels:
        parser.error(f"{args.wheels}/ has no .whl files. Collect them with `make gpu-wheels`.")
    if options and list(args.parts) == ["tests"]:
        parser.error(f"the tests take no options, such as {options[0]}")
    if args.resume and "benchmark" not in args.parts:
        parser.error("--resume is for the benchmark. Add that to --parts.")

    python = install(args.env.resolve(), wheels)
    out = args.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    environment = {
        **os.environ,
        "PYTHONUNBUFFERED": "1",
        "HF_HUB_OFFLINE": "1",
        "LD_LIBRARY_PATH": os.pathsep.join(
            filter(None, [os.environ.get("LD_LIBRARY_PATH"), link_ffmpeg(python)])
        ),
    }
    sees_gpu = "import sys, torch; sys.exit(not torch.cuda.is_available())"
    if not args.toy and subprocess.run([python, "-c", sees_gpu]).returncode:
        sys.exit("torch sees no GPU. To try this without one, add --toy.")

    statuses = {}
    for part in args.parts:
        seconds = _SECONDS_FOR_A_PART - (time.monotonic() - part_started)
        if part == "tests":
            command = ["pytest", "-m", "gpu", "-v", "--tb=short", *gpu_test_options()]
            command += [f"--junitxml={out / 'tests.xml'}"]
        else:
            command = [_MODULES[part], "--out", str(out), "--minutes", str(seconds / 60 - 0.3)]
            command += [*options, *(["--toy"] if args.toy else [])]
        if part == "benchmark" and args.resume:
            command.append("--resume")
        print(f"=== {part}", flush=True)
        statuses[part] = run([python, "-m", *command], environment, seconds)
        part_started = time.monotonic()
    print(f"=== The results are in {out}.")
    for part, status in statuses.items():
        print(f"{part}: {status}")
    sys.exit(any(status != "finished" for status in statuses.values()))


def install(folder: Path, wheels: list[Path]) -> str:
    """Create the environment unless it has these wheels already, and return its Python."""
    python, stamp = str(folder / "bin/python"), folder / "installed"
    contents = "\n".join(map(str, [sys.executable, ROOT, *wheels]))
    if stamp.exists() and stamp.read_text() == contents:
        return python
    if not stamp.exists() and any(folder.glob("*")):
        sys.exit(f"{folder} holds other files. Name a new folder with --env.")
    venv.create(folder, clear=True, symlinks=True)
    stamp.touch()
    # --system-site-packages would not do, because this Python may itself be in an environment.
    packages = sysconfig.get_path("purelib", "venv", {"base": folder})
    lines = [f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages()]
    Path(packages, "machine.pth").write_text("".join(lines))
    pip = [python, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--no-compile"]
    for arguments in (wheels, ["--no-build-isolation", "--editable", ROOT]):
        if subprocess.run([*pip, "--ignore-installed", *map(str, arguments)]).returncode:
            sys.exit("The installation failed. Were the wheels collected for this Python?")
    stamp.write_text(contents)
    return python


def link_ffmpeg(python: str) -> str:
    """Return a folder with PyAV's FFmpeg libraries, under the names that torchcodec looks for.

    The peer decodes with torchcodec, which has no FFmpeg of its own.
    """
    find_av = "import importlib.util; print(importlib.util.find_spec('av').origin)"
    av = Path(subprocess.check_output([python, "-c", find_av], text=True).strip()).parent
    folder = Path(python).parent.parent / "ffmpeg"
    folder.mkdir(exist_ok=True)
    for library in av.with_name("av.libs").glob("*"):
        # The libraries find each other by their names in the wheel, which include a hash.
        usual_name = re.sub(r"^(lib(?:av|sw)\w+)-\w+(\.so\.\d+).*", r"\1\2", library.name)
        for name in {library.name, usual_name}:
            if not (folder / name).is_symlink():
                (folder / name).symlink_to(library)
    return str(folder)


def gpu_test_options() -> list[str]:
    """Name the files with GPU tests, since other tests import packages that are not installed."""
    tests = sorted(ROOT.glob("tests/**/test_*.py"))
    files = [str(path) for path in tests if re.search(r"mark\.gpu\b", path.read_text())]
    workers = min(len(os.sched_getaffinity(0)) // 4, 4)
    return ["-n", str(workers), *files]


def run(command: list[str], environment: dict[str, str], seconds: float) -> str:
    """Run a part, and return "finished", "failed" or "out of time"."""
    with subprocess.Popen(command, cwd=ROOT, env=environment, start_new_session=True) as process:
        try:
            return "failed" if process.wait(seconds) else "finished"
        except subprocess.TimeoutExpired:
            return "out of time"
        finally:
            # After an interrupt, pytest still reports the tests that have run.
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGINT)
                process.wait(_SECONDS_TO_END)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


if __name__ == "__main__":
    main()

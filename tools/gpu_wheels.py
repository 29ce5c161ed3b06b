"""Collect the wheels that `tools/gpu_check.py` needs on a machine with torch but no network.

The machine must have torch and torchvision. Every other dependency is collected, unless --has names
it. Resolving for another Python takes uv, which `make gpu-wheels` installs.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Beside slowvid's own dependencies. setuptools installs the checkout.
_EXTRAS = ("onnx", "pretrained", "refvos")
_TOOLS = ("pytest", "pytest-xdist", "scikit-image", "pytorchvideo", "torchcodec")
_OLDEST_GLIBC = 28


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("wheels"), help="the folder to fill")
    this_python = "{}.{}".format(*sys.version_info)
    parser.add_argument("--python", default=this_python, help="that machine's version, as 3.12")
    parser.add_argument("--arch", default="x86_64", help="what `uname -m` prints there")
    parser.add_argument(
        "--has",
        type=Path,
        metavar="FILE",
        help="the packages to leave out, one on each line, as `pip list --format freeze` gives",
    )
    args = parser.parse_args()
    if any(args.out.glob("*.whl")):
        parser.error(f"{args.out} has wheels already. Empty it, or name another folder.")
    present = args.has.read_text() if args.has else ""
    names = re.findall(r"^\w[\w.-]*", present, re.MULTILINE)

    with tempfile.TemporaryDirectory() as folder:
        pinned = resolve(Path(folder), ["torch", "torchvision", *names], args.python, args.arch)
        download(pinned, Path(folder, "downloads"), args.out, args.python, args.arch)
    sizes = [wheel.stat().st_size for wheel in args.out.glob("*.whl")]
    print(f"{args.out} has {len(sizes)} wheels for Python {args.python}: {sum(sizes) >> 20} MiB.")


def resolve(folder: Path, present: list[str], python: str, arch: str) -> Path:
    """Write a requirements file with a version of each package that the machine lacks."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    extras = project["project"]["optional-dependencies"]
    wanted = [*project["project"]["dependencies"], *project["build-system"]["requires"], *_TOOLS]
    for extra in ("hub", *_EXTRAS):
        wanted += [line for line in extras[extra] if not line.startswith("slowvid")]
    (folder / "wanted").write_text("\n".join(wanted))
    (folder / "present").write_text("\n".join(present))
    _run(
        *("uv", "pip", "compile", "--quiet", folder / "wanted", "--excludes", folder / "present"),
        *("--python-version", python, "--python-platform", f"{arch}-manylinux_2_{_OLDEST_GLIBC}"),
        *("--output-file", folder / "pinned"),
    )
    return folder / "pinned"


def download(pinned: Path, folder: Path, out: Path, python: str, arch: str) -> None:
    """Download the wheels. The few packages that have none are pure Python, and are built here."""
    tags = [f"manylinux_2_{minor}" for minor in range(_OLDEST_GLIBC, 4, -1)] + ["manylinux2014"]
    platforms = [f"--platform={tag}_{arch}" for tag in tags]
    common = ("--quiet", "--no-deps")
    target = ("--python-version", python, *platforms)
    _run("pip", "download", *common, *target, "--requirement", pinned, "--dest", folder)
    out.mkdir(parents=True, exist_ok=True)
    if sources := list(folder.glob("*.tar.gz")):
        _run("pip", "wheel", *common, "--wheel-dir", out, *sources)
    for wheel in folder.glob("*.whl"):
        (out / wheel.name).write_bytes(wheel.read_bytes())


def _run(module: str, *arguments: object) -> None:
    if subprocess.run([sys.executable, "-m", module, *map(str, arguments)]).returncode:
        sys.exit(f"{module} failed, so the wheels are not complete.")


if __name__ == "__main__":
    main()

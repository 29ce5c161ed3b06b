from slowvid.config import load_config
from slowvid.engine import run_job
from tests.support import ROOT

PIXELS = ROOT / "tests/engine/pixels.yaml"
TRUSTED = ("--opts", "PROJECTS", "[tests.engine.pixels]")


def config(data, folder, *overrides):
    keys = ["DATA.PATH_TO_DATA_DIR", str(data), "OUTPUT_DIR", str(folder), *overrides]
    return load_config(PIXELS, keys)


def run(data, folder, *overrides):
    return run_job(config(data, folder, *overrides))


def write_list(folder, recordings, header, cells):
    """`cells` takes a clip's class, its recording's number and its own."""
    folder.mkdir(exist_ok=True)
    rows = [
        f"{path},{cells(path.parts[-3], int(path.parts[-2].split()[1]), int(path.stem))}"
        for path in sorted(recordings.rglob("*.mp4"))
    ]
    (folder / "train.csv").write_text("\n".join([f"path,{header}", *rows]))
    return folder

"""Renew docs/images/report.png, the picture of the report in the README. It needs Chromium.

The script trains a short version of the demo, so that the report has some mistakes to show.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

from slowvid.config import load_config
from slowvid.engine import run_job
from slowvid.report.page import write_report

ROOT = Path(__file__).parents[1]
PICTURE = ROOT / "docs/images/report.png"
WIDTH, HEIGHT = 1000, 1010
SHORT_DEMO = ["SOLVER.MAX_EPOCH", 4, "DATA.NUM_FRAMES", 8, "RESNET.DEPTH", 10]
SHORT_DEMO += ["TEST.NUM_ENSEMBLE_VIEWS", 1, "TENSORBOARD.ENABLE", False]


def take_screenshot(page: Path, screenshot: Path) -> None:
    names = ("chromium", "chromium-browser", "google-chrome")
    browser = next(filter(shutil.which, names), None) or sys.exit("Install Chromium first.")
    # Without playback, each clip shows its still, and no buttons cover it.
    page.write_text(page.read_text().replace(" autoplay loop muted playsinline controls", ""))
    flags = ["--headless", "--disable-gpu", "--hide-scrollbars", "--disable-lcd-text"]
    flags += ["--disable-background-networking", f"--user-data-dir={page.with_name('profile')}"]
    # The window's frame takes some of its height.
    flags += [f"--window-size={WIDTH},{HEIGHT + 200}", f"--screenshot={screenshot}"]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    subprocess.run([browser, *flags, page.as_uri()], check=True, capture_output=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        run, page, screenshot = (Path(folder, name) for name in ("demo", "page.html", "page.png"))
        config = str(ROOT / "configs/demo/classify.yaml")
        run_job(load_config(config, [*SHORT_DEMO, "OUTPUT_DIR", str(run)]))
        write_report([str(run)], str(page), mistakes=5)
        take_screenshot(page, screenshot)
        top = Image.open(screenshot).convert("RGB").crop((0, 0, WIDTH, HEIGHT))
    PICTURE.parent.mkdir(exist_ok=True)
    top.quantize(256, Image.Quantize.FASTOCTREE).save(PICTURE, optimize=True)
    print(f"Wrote {PICTURE}, of {PICTURE.stat().st_size // 1000} KB.")


if __name__ == "__main__":
    main()

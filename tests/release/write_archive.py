"""Writes format_1.tar.xz: what a user of commit 6d8cc0c would have stored.

PYTHONPATH=CHECKOUT_OF_THAT_COMMIT python tests/release/write_archive.py
"""

import contextlib
import os
import runpy
import sys
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
OWN_CODE = """\
import os
import signal

from torch import nn

from slowvid.engine import Hook
from slowvid.models import MODEL_REGISTRY, VideoModel, build_head


class Preempt(Hook):
    def before_train(self, run):
        os.kill(os.getpid(), signal.SIGTERM)


@MODEL_REGISTRY.register()
class StoredNet(VideoModel):
    def __init__(self, cfg):
        super().__init__()
        self.body, self.head = nn.Conv3d(3, 4, (1, 5, 5), stride=(1, 4, 4)), build_head(cfg, 4)

    def feature_maps(self, pathways):
        return [self.body(pathways[0])]
"""


def write(support):
    run, slowvid = support["run"], support["slowvid"]
    support["write_videos"]("videos")
    Path("c.yaml").write_text(support["CONFIG"].replace("BATCH_SIZE: 8", "BATCH_SIZE: 6"))
    own = Path("c.yaml").read_text().replace("ResNet, ARCH: c2d", "StoredNet")
    Path("own.yaml").write_text(f"{own}PROJECTS: [stored_code]\n")
    Path("stored_code.py").write_text(OWN_CODE)
    run("finished", "TRAIN.KEEP_LAST", 1, "DATA.SPLIT_SEED", 3)
    with contextlib.suppress(SystemExit):
        run("stopped", "HOOKS", "[stored_code.Preempt]", "DATA.SPLIT_SEED", 3)
    run("own", "TRAIN.BEST_METRIC", "loss", "TRAIN.KEEP_LAST", 1, config="own.yaml")
    slowvid("prepare", "--cfg", "c.yaml", "--out", "fast", "OUTPUT_DIR", "on_fast")
    weights = ("TEST.CHECKPOINT_FILE_PATH", "finished/checkpoints/checkpoint_epoch_00002.pyth")
    slowvid("predict", weights[1], "fast/videos", "--out", "fast_scores.csv")
    slowvid("extract", "finished", "videos/red", "--out", "features", "--workers", 1)


def without_the_machine(member):
    member.uname = member.gname = ""
    is_local = member.name.endswith(("stdout.log", ".lock", "__pycache__", "on_fast"))
    return None if is_local else member


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        sys.path.append(folder)
        write(runpy.run_path(str(HERE.parent / "engine/job/support.py")))
        with tarfile.open(HERE / "format_1.tar.xz", "w:xz") as archive:
            for name in sorted(os.listdir()):
                archive.add(name, filter=without_the_machine)

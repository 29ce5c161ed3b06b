"""The models that are timed, and the videos and random weights that they read."""

import itertools
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from slowvid.config import CfgNode, default_config, load_config
from slowvid.data_tools.encoder import VideoEncoder
from slowvid.datasets.builtin.demo.files import write_h264
from slowvid.datasets.decoder import open_video
from slowvid.models.spec import with_model_input

CONFIGS = Path(__file__).resolve().parents[2] / "configs"
_TOY_CLIPS = "DATA.TRAIN_CROP_SIZE 32 DATA.TRAIN_JITTER_SCALES [32,40] DATA.NUM_FRAMES 8"
_VIDEOS_IN_A_LIST = 512
_CLASSES = 400


@dataclass(frozen=True)
class Workload:
    """A model with its recipe.

    Attributes:
        config: The training config. Without one, the workload computes a backbone's features.
        options: Overrides of the config.
        toy_options: Further overrides that make the model and its clips tiny.
        backbone: The kind of `transformers` model that `write_backbone` must provide, if any.
    """

    config: Path | None
    options: str = ""
    toy_options: str = ""
    backbone: str = ""


WORKLOADS = {
    "slowfast": Workload(
        CONFIGS / "Kinetics/SLOWFAST_8x8_R50.yaml",
        toy_options=f"{_TOY_CLIPS} RESNET.DEPTH 10 RESNET.WIDTH_PER_GROUP 16",
    ),
    "x3d": Workload(
        CONFIGS / "Kinetics/X3D_M.yaml", toy_options=f"{_TOY_CLIPS} X3D.DEPTH_FACTOR 0.2"
    ),
    "mvit": Workload(
        CONFIGS / "Kinetics/MVITv2_S_16x4.yaml",
        # A batch of 8 then has 8 clips, and the loader does the same work as the peer's.
        options="AUG.ENABLE False",
        toy_options="DATA.TRAIN_CROP_SIZE 32 DATA.NUM_FRAMES 8 MVIT.DEPTH 3 MVIT.DIM_MUL [[1,2]] "
        "MVIT.HEAD_MUL [[1,2]] MVIT.POOL_Q_STRIDE [[0,1,1,1],[1,1,2,2]]",
    ),
    "vit-lora": Workload(
        CONFIGS / "finetune/lora.yaml",
        options=f"MODEL.NUM_CLASSES {_CLASSES} DATA.SAMPLING_RATE 4",
        backbone="videomae",
    ),
    "frozen": Workload(
        None,
        options="MODEL.HEAD published TRAIN.ENABLE False DATA.SAMPLING_RATE 8 "
        "TEST.NUM_ENSEMBLE_VIEWS 1 TEST.NUM_SPATIAL_CROPS 1",
        backbone="xclip",
    ),
}
#: The name of the workload that trains a user's own config.
CUSTOM = "custom"


@dataclass(frozen=True)
class Setup:
    """What all rows of one benchmark have in common.

    Attributes:
        folder: Where the videos and the backbones are written.
        on_gpu: Whether to compute on a GPU.
        toy: Whether models and videos are tiny.
        workers: The number of processes that decode.
        compiler: The backend of `torch.compile`, or "none" to ignore requests to compile.
        custom_config: The config of the workload `CUSTOM`.
        overrides: The user's overrides, which apply to every workload.
    """

    folder: Path
    on_gpu: bool
    toy: bool = False
    workers: int = 0
    compiler: str = "inductor"
    custom_config: Path | None = None
    overrides: Sequence[str] = ()

    def workload(self, name: str) -> Workload:
        return Workload(self.custom_config) if name == CUSTOM else WORKLOADS[name]

    def options(self, name: str, batch_size: int) -> list[str]:
        """Return a workload's overrides, for one rank."""
        workload = self.workload(name)
        options = shlex.split(f"{workload.options} {workload.toy_options if self.toy else ''}")
        options += ["OUTPUT_DIR", self.folder / "output", "NUM_GPUS", int(self.on_gpu)]
        if workload.backbone:
            options += ["MODEL.BACKBONE", self.folder / workload.backbone]
        if workload.config:
            options += ["TRAIN.BATCH_SIZE", batch_size, "TRAIN.NUM_WORKERS", self.workers]
        else:
            options += ["TEST.BATCH_SIZE", batch_size]
        if workload.config and name != CUSTOM:
            options += ["DATA.PATH_TO_DATA_DIR", self.folder / "original"]
        return [str(word) for word in (*options, *self.overrides)]

    def config(self, name: str, batch_size: int, *overrides: str) -> CfgNode:
        """Return a workload's config, for one rank."""
        path, options = self.workload(name).config, [*self.options(name, batch_size), *overrides]
        return with_model_input(load_config(path, options) if path else default_config(options))

    def write_inputs(self, names: Sequence[str], videos: Sequence[str] = ()) -> None:
        """Write the folders "original" and "prepared", and the backbones of these workloads."""
        originals = [Path(video).resolve() for video in videos] or [self._write_video()]
        copies = [self.folder / f"copy{number}.mp4" for number in range(len(originals))]
        # This is what `slowvid prepare` does to each video, with the short side that Kinetics has.
        for original, copy in zip(originals, copies, strict=True):
            VideoEncoder(short_side=256).write(open_video(original), str(copy))
        _write_list(self.folder / "original", originals)
        _write_list(self.folder / "prepared", copies)
        for backbone in {self.workload(name).backbone for name in names} - {""}:
            write_backbone(backbone, self.folder / backbone, self.toy)

    def _write_video(self) -> Path:
        """Write a drifting texture, with the size and the length of a Kinetics clip."""
        count, height, width = (72, 48, 64) if self.toy else (300, 256, 340)
        coarse = np.random.default_rng(0).integers(0, 256, (height // 4, width // 4, 3), np.uint8)
        texture = coarse.repeat(4, 0).repeat(4, 1)
        path = self.folder / "texture.mp4"
        write_h264(str(path), np.stack([np.roll(texture, shift, (0, 1)) for shift in range(count)]))
        return path


def videos_in(folder: Path) -> list[str]:
    """Return the paths in the list of the folder "original" or "prepared"."""
    return [str(folder / f"{number}.mp4") for number in range(_VIDEOS_IN_A_LIST)]


def _write_list(folder: Path, videos: Sequence[Path]) -> None:
    """Fill a folder with links to the videos, and list the links in train.csv."""
    folder.mkdir()
    links = [Path(path) for path in videos_in(folder)]
    for link, video in zip(links, itertools.cycle(videos)):
        link.symlink_to(video)
    rows = [f"{link.name} {number % _CLASSES}\n" for number, link in enumerate(links)]
    (folder / "train.csv").write_text("".join(rows))


def write_backbone(kind: str, folder: Path, toy: bool) -> None:
    """Save VideoMAE's ViT-B/16 or X-CLIP's ViT-B/32 with random weights, as a publisher would."""
    import transformers

    transformers.logging.disable_progress_bar()
    tiny = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    vision = {**tiny, "image_size": 32, "num_hidden_layers": 1, "num_frames": 4} if toy else {}
    if kind == "videomae":
        model = transformers.VideoMAEModel(transformers.VideoMAEConfig(**vision))
    else:
        if toy:
            vision |= {f"mit_{name}": value for name, value in tiny.items()}
        config = transformers.XCLIPConfig(
            text_config={**tiny, "num_hidden_layers": 1},  # The text encoder never runs.
            vision_config=vision,
            projection_dim=32 if toy else 512,
        )
        model = transformers.XCLIPModel(config)
    model.save_pretrained(folder)
    size = 32 if toy else 224
    transformers.VideoMAEImageProcessor(size=size, crop_size=size).save_pretrained(folder)

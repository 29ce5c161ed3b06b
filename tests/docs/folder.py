"""The folder in which the manual's commands run."""

import safetensors.torch
import torchvision

from tests.datasets.videos import moving_frames, write_video
from tests.engine.runs import TINY
from tests.models.pretrained import tiny_models


def prepare_folder(folder):
    for number in range(20):
        path = folder / "videos" / ("fight", "play")[number % 2] / f"{number:03}.mp4"
        write_video(path, moving_frames(12, seed=number))
    write_video(folder / "new.mp4", moving_frames(20))
    write_video(folder / "new_videos/new.mp4", moving_frames(20))
    write_video(folder / "long.mp4", moving_frames(120))
    own = "TRAIN.DATASET: kinetics\nDATA.PATH_TO_DATA_DIR: videos\nOUTPUT_DIR: runs/default\n"
    (folder / "my.yaml").write_text(f"_BASE_: {TINY}\n{own}")
    (weights := folder / "timm/resnet18.a1_in1k").mkdir(parents=True)
    state = torchvision.models.resnet18().state_dict()
    safetensors.torch.save_file(state, weights / "model.safetensors")
    tiny_models.save("xclip", folder / "microsoft/xclip-base-patch32")
    tiny_models.save("dinov2", folder / "facebook/dinov2-small")

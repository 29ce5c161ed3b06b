"""Compare the features of HDR clips with those of their SDR twins, with and without tone mapping.

The twins are made from ordinary videos by the `ffmpeg` command's zscale filter, which shares no
code with the tone mapping in slowvid's decoder. Needs timm.
"""

import argparse
import subprocess
import tempfile

import timm
import torch

from slowvid.datasets.decoder import open_video

TRANSFERS = {"HLG": "arib-std-b67", "PQ": "smpte2084"}
FRAMES = [0, 10, 20, 29]


def encode(source: str, target: str, filters: str, matrix: str, transfer: str, primaries: str):
    tags = f"-colorspace {matrix} -color_trc {transfer} -color_primaries {primaries}"
    options = f"-an -frames:v 30 -vf {filters} -crf 12 -preset ultrafast {tags}".split()
    subprocess.run(["ffmpeg", "-v", "error", "-y", "-i", source, *options, target], check=True)


@torch.no_grad()
def features(model, path: str, as_stored: bool = False) -> torch.Tensor:
    clip = open_video(path, as_stored=as_stored).read(FRAMES).permute(0, 3, 1, 2) / 255
    clip = torch.nn.functional.interpolate(clip, (224, 224), mode="bilinear", antialias=True)
    mean, std = (torch.tensor(model.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    return model((clip - mean) / std).mean(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="+", help="ordinary SDR videos")
    args = parser.parse_args()
    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    with tempfile.TemporaryDirectory() as folder:
        sdr, hdr = f"{folder}/sdr.mp4", f"{folder}/hdr.mp4"
        for video in args.videos:
            encode(video, sdr, "scale=out_color_matrix=bt709,setsar=1", *["bt709"] * 3)
            twin = features(model, sdr)
            for name, transfer in TRANSFERS.items():
                to_hdr = f"zscale=t={transfer}:p=bt2020:m=bt2020nc:npl=203:agamma=0"
                encode(sdr, hdr, f"{to_hdr},format=yuv420p10le", "bt2020nc", transfer, "bt2020")
                mapped, stored = (
                    torch.cosine_similarity(features(model, hdr, as_stored), twin, dim=0)
                    for as_stored in (False, True)
                )
                print(f"{video} as {name}: cosine {mapped:.4f} tone-mapped, {stored:.4f} as stored")


if __name__ == "__main__":
    main()

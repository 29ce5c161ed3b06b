"""Small data sets in each on-disk format. A picture's grey level tells which frame it is."""

import json
import pickle

import av
import numpy as np
import pytest
from PIL import Image

from slowvid.config import load_config
from slowvid.datasets import SampleKey, build_dataset
from slowvid.datasets.writing import X264_REPEATABLE
from tests.support import ROOT

TINY = ROOT / "tests/projects/refvos/tiny.yaml"
RECIPES = ROOT / "projects/refvos/configs"
HEIGHT, WIDTH = 24, 32
SENTENCE = 'The Café\'s "big" dog, on the left, running'


def config(*overrides):
    return load_config(TINY, ["REFVOS.DATA.COLOR_JITTER", [0, 0, 0], *overrides])


def dataset(name, root, split="test", *overrides):
    return build_dataset(
        config("TRAIN.DATASET", name, "DATA.PATH_TO_DATA_DIR", root, *overrides), split
    )


def sample(data, index=0, **options):
    return data[SampleKey(index, options=options)]


def names(data):
    return [data.name(index) for index in range(len(data))]


def numbers(pictures):
    """The frame numbers that `numbered` painted."""
    return [round(picture[16, 16].float().mean().item() / 20) for picture in pictures]


def numbered(number):
    return np.full((HEIGHT, WIDTH, 3), 20 * number, np.uint8)


def box(instance, frame):
    """A mask that is different for each instance and frame."""
    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[2 + 10 * instance : 8 + 10 * instance, frame : frame + 12] = True
    return mask


def at(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_frames(folder, frames, suffix=".png"):
    for place, frame in enumerate(frames, start=1):
        Image.fromarray(numbered(place)).save(at(folder / f"{frame:05}{suffix}"))


def write_video(path, pictures):
    with av.open(at(path), "w") as container:
        stream = container.add_stream("libx264", 10, {"crf": "10", "x264-params": X264_REPEATABLE})
        stream.height, stream.width = pictures[0].shape[:2]
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        container.mux(stream.encode(None))


def write_palette(path, frame):
    image = Image.fromarray((box(0, frame) + 2 * box(1, frame)).astype(np.uint8))
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    image.save(at(path))


def prepared_a2d(root):
    for video in ("-a", "b", "c"):
        write_frames(root / f"allframes/{video}.mp4", range(1, 10))
        write_frames(root / f"allframes_flow/{video}.mp4", range(1, 9))
        for frame in (1, 5, 9):
            write_palette(root / f"Annotations_visualize/{video}/{frame:05}.png", frame)
    at(root / "a2d_txt/train.txt").write_text("b/00005,0,0,0,a cat\nc/00005,0,0,1,a bird\n")
    rows = [f"-a/00005,7,7,1,{SENTENCE}", "-a/00001,7,7,0,first", "-a/00009,7,7,0,last"]
    (root / "a2d_txt/test.txt").write_text("\n".join(rows), encoding="utf-8")
    return root


def downloaded_a2d(root):
    h5py = pytest.importorskip("h5py")
    for video in ("-a", "b"):
        write_video(root / f"Release/clips320H/{video}.mp4", list(map(numbered, range(1, 8))))
        write_frames(root / f"allframes_flow/{video}.mp4", range(1, 7))
        for frame, instances in ((2, [1, 0]), (5, [1])):
            path = at(root / f"a2d_annotation_with_instances/{video}/{frame:05}.h5")
            with h5py.File(path, "w") as file:
                file["instance"] = np.array(instances, float)
                planes = [box(instance, frame).T for instance in instances]
                file["reMask"] = np.squeeze(planes).astype(np.uint8)
    usages = {"-a": 1, "b": 0, "missed": 1}
    rows = [f"{name},11,00:00:01,00:00:04,24,32,7,2,{usage}\n" for name, usage in usages.items()]
    (root / "Release/videoset.csv").write_text("".join(rows))
    (root / "a2d_missed_videos.txt").write_text("missed")
    rows = ["video_id,instance_id,query", "-a,0,a cat", f"-a,1,{SENTENCE}", "-a,1 (copy),a bird"]
    rows += ["b,1,a ball", "missed,0,nothing"]
    (root / "a2d_annotation.txt").write_text("\n".join(rows), encoding="utf-8")
    return root


def downloaded_jhmdb(root):
    from scipy.io import savemat

    video = "Clap!_(Challenge)_clap_u_1"
    write_frames(root / f"Rename_Images/clap/{video}", range(1, 11))
    write_frames(root / f"allframes_flow/{video}", range(1, 10))
    volume = np.stack([box(0, frame) for frame in range(1, 10)], axis=-1).astype(np.uint8)
    path = at(root / f"puppet_mask/clap/{video}/puppet_mask.mat")
    savemat(path, {"part_mask": volume}, do_compression=True)
    (root / "jhmdb_annotation.txt").write_text(f"video_id,query\n{video}, {SENTENCE}\n", "utf-8")
    return root


def refcoco(root):
    name = "COCO_train2014_000000000007.jpg"
    Image.fromarray(numbered(3)).save(at(root / "images/mscoco/images/train2014" / name))
    shapes = {
        70: [[4, 2, 16, 2, 16, 8, 4, 8]],
        71: {"size": [HEIGHT, WIDTH], "counts": [2 * HEIGHT, HEIGHT, (WIDTH - 3) * HEIGHT]},
    }
    coco = {
        "images": [{"id": 7, "file_name": name, "height": HEIGHT, "width": WIDTH}],
        "annotations": [{"id": n, "image_id": 7, "segmentation": s} for n, s in shapes.items()],
    }
    at(root / "refcoco/instances.json").write_text(json.dumps(coco))

    def ref(annotation, split, *texts):
        sentences = [{"raw": text, "sent": text.lower()} for text in texts]
        return {"image_id": 7, "ann_id": annotation, "split": split, "sentences": sentences}

    refs = [ref(70, "train", SENTENCE, *"abcde"), ref(70, "val", "Box"), ref(71, "testA", "Line")]
    (root / "refcoco/refs(unc).p").write_bytes(pickle.dumps(refs, protocol=2))
    return root


def youtube_vos(root):
    frames, videos = range(0, 20, 5), {}
    for video in ("003234408d", "0043f083b5"):
        write_frames(root / f"train/JPEGImages/{video}", frames, ".jpg")
        write_frames(root / f"allframes_flow/{video}", frames[:-1])
        for frame in frames:
            write_palette(root / f"train/Annotations/{video}/{frame:05}.png", frame)
        expressions = {"0": {"exp": SENTENCE, "obj_id": "2"}, "3": {"exp": "a cat", "obj_id": "1"}}
        videos[video] = {"expressions": expressions, "frames": [f"{n:05}" for n in frames]}
    at(root / "meta_expressions/train/meta_expressions.json").write_text(
        json.dumps({"videos": videos})
    )
    return root

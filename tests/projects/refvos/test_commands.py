import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from slowvid.projects.refvos import estimators, flow, segment, streaming
from slowvid.projects.refvos.canvas import restored_mask
from slowvid.projects.refvos.data.dataset import clip_positions
from slowvid.projects.refvos.modeling.model import build_segmenter
from torchvision.models.optical_flow import raft_small
from torchvision.utils import flow_to_image

from slowvid.config import dump_config
from slowvid.datasets import build_dataset, iter_frames
from slowvid.utils.errors import UserError
from tests.projects.refvos import support


def drifting(count, dx=0, dy=0, shape=(96, 128)):
    noise = np.random.default_rng(0).integers(0, 256, (shape[0] // 4, shape[1] // 4, 3), np.uint8)
    picture = np.asarray(Image.fromarray(noise).resize(shape[::-1], Image.Resampling.BICUBIC))
    return [np.roll(picture, (n * dy, n * dx), (0, 1)) for n in range(count)]


@pytest.fixture
def model(tmp_path):
    """Saved as model.pyth, with a config that names code which must not be imported."""
    torch.manual_seed(0)
    cfg = support.config()
    cfg.PROJECTS.append("no_such_module")
    net = build_segmenter(cfg).eval()
    with torch.no_grad():  # So that its masks are neither empty nor full.
        clips = torch.randint(256, (2, 4, 3, 32, 32, 3), dtype=torch.uint8)
        for _ in range(8):
            net.train()(*clips, ["a", "b", "c", "d"])
        net.eval().head[1].weight *= 30
    torch.save({"model_state": net.state_dict(), "cfg": dump_config(cfg)}, tmp_path / "model.pyth")
    return net


def run_segment(folder, video, *more, sentence="the red disc"):
    words = [video, sentence, folder / "out", "--checkpoint", folder / "model.pyth", *more]
    segment.main(list(map(str, words)))
    return [np.asarray(Image.open(path)) for path in sorted(folder.glob("out/masks/*.png"))]


@pytest.mark.parametrize(("dx", "dy"), [(3, 0), (-2, 2)])
def test_opencv_pictures_have_the_colour_of_the_motion(dx, dy):
    pytest.importorskip("cv2")
    picture = estimators.DenseInverseSearch().flow_image(*drifting(2, dx, dy))
    colour = flow_to_image(torch.tensor([dx, dy]).float()[:, None, None]).flatten().numpy()
    ours, theirs = 255 - np.median(picture, axis=(0, 1)), 255.0 - colour
    assert picture.shape == (96, 128, 3)
    assert np.allclose(ours / ours.max(), theirs / theirs.max(), atol=0.08)


def test_raft_from_a_file(tmp_path):
    torch.manual_seed(0)
    theirs, frames = raft_small().eval(), drifting(2, 2, shape=(128, 128))
    torch.save(theirs.state_dict(), tmp_path / "raft.pth")
    ours = estimators.Raft(str(tmp_path / "raft.pth"), torch.device("cpu"))
    prepare = estimators.optical_flow.Raft_Small_Weights.DEFAULT.transforms()
    with torch.no_grad():
        fields = theirs(*prepare(*(torch.from_numpy(it).permute(2, 0, 1)[None] for it in frames)))
    expected = flow_to_image(fields[-1][0]).permute(1, 2, 0).numpy()
    assert np.abs(ours.flow_image(*frames).astype(int) - expected).max() <= 2


@pytest.mark.parametrize(
    ("write", "name", "split", "count"),
    [
        (support.downloaded_a2d, "a2d_sentences", "test", 12),
        (support.prepared_a2d, "a2d_sentences", "train", 24),
        (support.downloaded_jhmdb, "jhmdb_sentences", "test", 9),
        (support.youtube_vos, "ref_youtube_vos", "train", 6),
    ],
)
def test_the_flow_command_writes_what_readers_need(tmp_path, capsys, write, name, split, count):
    pytest.importorskip("cv2")
    shutil.rmtree(write(tmp_path) / "allframes_flow")
    command = [name, str(tmp_path), "--method", "opencv"]
    flow.main([*command, "--part", "0", "2"])
    flow.main(command)
    assert sum(int(line.split()[1]) for line in capsys.readouterr().out.splitlines()) == count
    data = support.dataset(name, tmp_path, split, "REFVOS.MODEL.FLOW_METHOD", "opencv")
    assert support.sample(data)["flows"].shape == (3, 32, 32, 3)
    with pytest.raises(UserError, match="computed with opencv, but REFVOS"):
        support.dataset(name, tmp_path, split)


def test_a_flow_folder_holds_one_method_and_one_data_set(tmp_path):
    pytest.importorskip("cv2")
    first, second = support.prepared_a2d(tmp_path / "a"), support.prepared_a2d(tmp_path / "b")
    support.write_video(support.at(tmp_path / "c/clips320H/z.mp4"), drifting(2))
    Image.fromarray(support.numbered(7)).save(second / "allframes/-a.mp4/00001.png")

    def run(folder, *options, output=tmp_path / "flow"):
        flow.main(["a2d_sentences", str(folder), f"--output={output}", *options])

    run(first, "--method=opencv")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for message, folder, options in (
        ("begun with --method opencv", first, ["--method=raft"]),
        ("another video", second, []),
        ("another data set", tmp_path / "c", []),
    ):
        with pytest.raises(SystemExit, match=message):
            run(folder, *options)
    with pytest.raises(SystemExit, match="did not write its files"):
        run(first, "--method=opencv", "--overwrite", output=first / "allframes")
    with pytest.raises(SystemExit, match="Cannot write to"):
        run(first, output=first / "a2d_txt/test.txt/flow")
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before
    run(second, "--overwrite")
    with pytest.raises(SystemExit, match="another video"):
        run(first)


def test_a_flow_folder_holds_the_pictures_of_one_raft(tmp_path):
    support.write_video(tmp_path / "clips320H/a.mp4", drifting(1))
    for name in ("first", "second"):
        torch.save(raft_small().state_dict(), tmp_path / name)
    command = ["a2d_sentences", str(tmp_path), "--device=cpu", "--raft-weights"]
    flow.main([*command, str(tmp_path / "first")])
    with pytest.raises(SystemExit, match="other --raft-weights"):
        flow.main([*command, str(tmp_path / "second")])


def test_the_flow_command_names_a_damaged_video_and_does_the_rest(tmp_path):
    pytest.importorskip("cv2")
    (support.downloaded_a2d(tmp_path) / "Release/clips320H/-a.mp4").write_bytes(b"")
    with pytest.raises(SystemExit, match=r"-a\.mp4"):
        flow.main(["a2d_sentences", str(tmp_path), "--method=opencv", f"--output={tmp_path}/f"])
    assert len(list(tmp_path.glob("f/b.mp4/*.png"))) == 6


@pytest.mark.parametrize("neighbours", [1, 2])
def test_streamed_clips_are_those_of_the_data_sets(neighbours):
    for length in range(1, 8):
        expected = [clip_positions(target, length, neighbours) for target in range(length)]
        assert list(streaming._sliding_clips(iter(range(length)), neighbours)) == expected


def test_segment_predicts_what_a_test_would(tmp_path, model):
    found = support.sample(build_dataset(support.config("OUTPUT_DIR", tmp_path), "test"))
    example = tmp_path / "example"
    flows = ("--flow", example / "flow", "--benchmark-threshold")
    masks = run_segment(tmp_path, example / "frames", *flows, sentence=found["sentence"])
    logits = model(found["frames"][None], found["flows"][None], [found["sentence"]])[0]
    expected = restored_mask(logits, (32, 32)).numpy()
    assert len(masks) == 5 and 0 < expected.mean() < 1
    assert np.array_equal(masks[2], 255 * expected)
    (tmp_path / "out/notes.txt").write_text("precious")
    again = run_segment(tmp_path, example / "frames", *flows, sentence=found["sentence"])
    assert np.array_equal(again, masks)
    assert (tmp_path / "earlier_output_1/out/notes.txt").read_text() == "precious"
    with pytest.raises(SystemExit, match="contains the input"):
        run_segment(tmp_path, tmp_path / "out/masks")


def test_segment_marks_nothing_where_the_model_finds_nothing(tmp_path, model):
    with torch.no_grad():
        model.head[1].weight.zero_()
        model.head[1].bias.fill_(-1)  # A probability of 0.27 everywhere.
    cfg = dump_config(support.config("REFVOS.DATA.BLANK_FLOW", True))
    torch.save({"model_state": model.state_dict(), "cfg": cfg}, tmp_path / "model.pyth")
    support.write_frames(tmp_path / "frames", range(2))
    masks = run_segment(tmp_path, tmp_path / "frames")
    assert len(masks) == 2 and not np.any(masks)


@pytest.mark.parametrize("count", [1, 4])
def test_segment_a_video_file(tmp_path, model, count):
    pytest.importorskip("cv2")
    support.write_video(tmp_path / "in.mp4", drifting(count, 2))
    masks = run_segment(tmp_path, tmp_path / "in.mp4", "--method", "opencv")
    frames = list(iter_frames(tmp_path / "out/overlay.mp4"))
    assert [mask.shape for mask in masks] == [frame.shape[:2] for frame in frames]
    assert [mask.shape for mask in masks] == [(96, 128)] * count
    tint = frames[0][..., 0].float() - frames[0][..., 1]
    assert tint[torch.from_numpy(masks[0] > 0)].mean() > 80


def test_segment_refuses_other_checkpoints(tmp_path):
    support.write_frames(tmp_path / "frames", range(2))
    torch.save({"model_state": {}}, tmp_path / "model.pyth")
    with pytest.raises(SystemExit, match="not a checkpoint of text-based segmentation"):
        run_segment(tmp_path, tmp_path / "frames")


@pytest.mark.parametrize(
    ("keys", "is_blank"),
    [
        (("REFVOS.MODEL.FLOW_METHOD", "opencv"), False),
        (("REFVOS.DATA.BLANK_FLOW", True), True),
        (("TRAIN.DATASET", "refcoco"), True),
    ],
)
def test_segment_gives_the_flow_that_training_had(tmp_path, model, monkeypatch, keys, is_blank):
    pytest.importorskip("cv2")
    content = {"model_state": model.state_dict(), "cfg": dump_config(support.config(*keys))}
    torch.save(content, tmp_path / "model.pyth")
    for number, frame in enumerate(frames := drifting(2, 2)):
        Image.fromarray(frame).save(support.at(tmp_path / f"frames/{number}.png"))
    seen = []

    def watched(model, runner, frames, flows, *args, **options):
        seen.extend(flows)
        return streaming.segment_frames(model, runner, frames, seen, *args, **options)

    monkeypatch.setattr(segment, "segment_frames", watched)
    run_segment(tmp_path, tmp_path / "frames")
    assert len(seen) == 1
    assert (
        seen[0] == (255 if is_blank else estimators.DenseInverseSearch().flow_image(*frames))
    ).all()


def test_segment_finds_an_unwritable_output_before_anything_is_read(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SystemExit, match="Cannot write to"):
        run_segment(tmp_path / "file", "none.mp4")

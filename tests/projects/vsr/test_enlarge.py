import gc
import itertools
import subprocess
import sys
from fractions import Fraction

import av
import pytest
import torch
from slowvid.projects.vsr.data.frames import open_clip
from slowvid.projects.vsr.enlarge import main
from slowvid.projects.vsr.metrics import to_uint8
from slowvid.projects.vsr.streaming import enlarge_frames

from slowvid.config import default_config
from slowvid.datasets import read_frames
from slowvid.runtime.runner import Runner
from tests.datasets.videos import (
    moving_frames,
    plain_decode,
    psnr,
    sound_packets,
    write_video,
    write_with_sound,
)
from tests.projects.vsr.support import as_mmediting, noise, small_model, write_frames
from tests.support import ENV


def whole(model, frames):
    """From and to uint8 T x H x W x 3."""
    return to_uint8(model(frames.movedim(3, 1)[None] / 255)[0]).movedim(1, 3)


def assert_same_but_for_rounding(a, b):
    torch.testing.assert_close(a, b, atol=1, rtol=0)


@pytest.fixture
def enlarge(tmp_path):
    """Runs the command with a model that only interpolates, and returns the output's path."""
    model = small_model()
    torch.nn.init.zeros_(model.conv_last.weight), torch.nn.init.zeros_(model.conv_last.bias)
    torch.save(as_mmediting(model.state_dict()), tmp_path / "model.pth")

    def run(source, name, *options):
        main([str(source), str(tmp_path / name), f"--checkpoint={tmp_path}/model.pth", *options])
        return tmp_path / name

    run.model = model
    return run


def enlarge_stream(model, frames, window, lookahead):
    runner = Runner(model, default_config(), torch.device("cpu"))
    return enlarge_frames(model, runner, frames, window, lookahead)


def frame_times(path):
    with av.open(str(path)) as container:
        return [frame.time for frame in container.decode(video=0)]


@pytest.mark.parametrize(
    ("length", "window", "lookahead"), [(1, 3, 2), (9, 2, 3), (6, 3, 0), (4, 8, 1)]
)
def test_each_window_sees_the_whole_past_and_its_lookahead(length, window, lookahead):
    model, frames = small_model(), noise(length, 8, 10).movedim(1, 3)
    outputs = torch.stack(list(enlarge_stream(model, frames, window, lookahead)))
    assert len(outputs) == length
    for start in range(0, length, window):
        expected = whole(model, frames[: start + window + lookahead])
        assert_same_but_for_rounding(outputs[start:][:window], expected[start:][:window])


@pytest.mark.filterwarnings("ignore")
def test_an_endless_video_holds_no_more_as_it_goes():
    def live_bytes():
        tensors = (x for x in gc.get_objects() if type(x) is torch.Tensor)
        return sum(tensor.untyped_storage().nbytes() for tensor in tensors)

    endless = (noise(1, 8, 8, seed)[0].movedim(0, 2) for seed in itertools.count())
    outputs, held = enlarge_stream(small_model(), endless, 4, 2), []
    gc.collect()
    for count in (6, 40):
        assert sum(1 for _ in itertools.islice(outputs, count)) == count
        held.append(live_bytes())
    assert held[1] <= held[0]


def test_a_checkpoint_runs_in_the_dtype_of_its_test():
    saved = {"TEST.MIXED_PRECISION": True, "TRAIN.AMP_DTYPE": "bfloat16"}
    model, frames = small_model(), noise(3, 8, 10).movedim(1, 3)
    expected = whole(model, frames)
    runner = Runner.as_saved(model, saved, torch.device("cpu"))
    dtypes = set()
    model.conv_hr.register_forward_hook(lambda layer, inputs, output: dtypes.add(output.dtype))
    outputs = torch.stack(list(enlarge_frames(model, runner, frames, 2, 1)))
    assert dtypes == {torch.bfloat16}
    assert (outputs.float() - expected.float()).abs().mean() < 2


def test_frames_are_written_exactly(tmp_path, enlarge):
    frames = write_frames(tmp_path / "in", noise(3, 7, 9)).movedim(1, 3)
    output = enlarge(tmp_path / "in", "out")
    assert len(list(output.iterdir())) == 3
    assert_same_but_for_rounding(read_frames(output, range(3)), whole(enlarge.model, frames))
    assert frame_times(enlarge(tmp_path / "in", "out.mov", "--fps=2")) == [0, 0.5, 1]


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv"])
def test_a_video_keeps_its_colours_rate_and_pixel_shape(tmp_path, enlarge, name):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    rate = Fraction(30000, 1001)
    source = write_video(tmp_path / "in.mp4", moving_frames(7, 16, 24), fps=rate, prepare=widen)
    output = enlarge(source, name, "--window=3", "--crf=0")
    assert (
        psnr(plain_decode(output), whole(enlarge.model, torch.from_numpy(plain_decode(source))))
        > 33
    )
    assert frame_times(output) == pytest.approx(frame_times(source), abs=1e-3)
    with av.open(str(output)) as container:
        assert container.streams.video[0].sample_aspect_ratio == Fraction(4, 3)


def test_a_variable_rate_is_kept(tmp_path, enlarge):
    times = [0, 200, 400, 420, 440, 460]
    source = write_video(tmp_path / "in.mkv", moving_frames(6, 16, 16), times=times)
    assert frame_times(enlarge(source, "out.mp4")) == pytest.approx(frame_times(source), abs=2e-3)


@pytest.mark.parametrize(("name", "start"), [("in.mp4", 0), ("in.mkv", 5)])
def test_sound_is_copied_in_step(tmp_path, enlarge, name, start):
    source = write_with_sound(tmp_path / name, "aac", start)
    (times, data), (old_times, old_data) = (
        zip(*sound_packets(path), strict=True) for path in (enlarge(source, "out.mp4"), source)
    )
    assert data == old_data
    lead = frame_times(source)[0] - frame_times(tmp_path / "out.mp4")[0]
    assert [time + lead for time in times] == pytest.approx(old_times, abs=2e-3)
    assert not sound_packets(enlarge(source, "out.mp4", "--no-sound", "--overwrite"))
    assert not list(tmp_path.glob("earlier_output_*"))


@pytest.mark.parametrize(("output", "old_file"), [("out.mp4", "out.mp4"), ("out", "out/notes.txt")])
def test_an_existing_output_is_kept_beside_the_new_one(tmp_path, enlarge, output, old_file):
    write_frames(tmp_path / "frames", noise(2, 8, 8))
    (tmp_path / old_file).parent.mkdir(exist_ok=True)
    (tmp_path / old_file).write_text("precious")
    assert len(list(open_clip(str(enlarge(tmp_path / "frames", output))))) == 2
    assert (tmp_path / "earlier_output_1" / old_file).read_text() == "precious"


def test_sound_that_does_not_fit_is_explained(tmp_path, enlarge):
    source = write_with_sound(tmp_path / "in.avi", "pcm_mulaw")
    with pytest.raises(SystemExit, match="--no-sound"):
        enlarge(source, "out.mp4")
    assert not list(tmp_path.glob("out*"))
    assert sound_packets(enlarge(source, "out.mov"))


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        ("in.mp4", ["in.mp4", "--overwrite"], "is an input"),
        ("frames", ["frames"], "is an input"),
        ("frames", ["old.mp4"], r"00000002\.png is 8x9"),
        ("in.mp4", ["frames", "--overwrite"], "--overwrite is for video files"),
        ("in.mp4", ["out", "--no-sound"], "--no-sound is for video files"),
        ("in.mp4", ["out", "--crf=0"], "--crf is for video files"),
        ("frames", ["out.mp4", "--no-sound"], "--no-sound has no effect"),
        ("in.mp4", ["out.gif"], r"Cannot write \.gif"),
        ("in.mp4", ["old.mp4/out.mp4"], "Cannot write"),
        ("in.mp4", ["out.mp4", "--fps=3"], "keeps its own timing"),
        ("in.mp4", ["out.mp4", "--device=abacus"], "no device 'abacus'"),
        ("none.mp4", ["out.mp4"], r"none\.mp4"),
        ("frames", ["old.mp4", "--overwrite"], r"00000002\.png is 8x9"),
    ],
)
def test_a_mistake_gets_a_message_and_loses_nothing(tmp_path, enlarge, source, arguments, message):
    write_video(tmp_path / "in.mp4", moving_frames(2, 16, 16))
    write_frames(tmp_path / "frames", [*noise(2, 8, 8), *noise(1, 9, 8)])
    (tmp_path / "old.mp4").write_text("precious")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    with pytest.raises(SystemExit, match=message):
        enlarge(tmp_path / source, *arguments, "--window=1", "--lookahead=0")
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


@pytest.mark.slow
def test_the_command_imports_nothing_that_a_checkpoint_names(tmp_path):
    (tmp_path / "plugin.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w')")
    cfg = f"PROJECTS: [{tmp_path / 'plugin.py'}]"
    torch.save({"model_state": small_model().state_dict(), "cfg": cfg}, tmp_path / "a.pyth")
    write_video(tmp_path / "in.mp4", moving_frames(1, 16, 24))
    command = ["-m", "slowvid.projects.vsr.enlarge", "in.mp4", "out.mp4", "--checkpoint", "a.pyth"]
    subprocess.run([sys.executable, *command], cwd=tmp_path, env=ENV, check=True)
    assert plain_decode(tmp_path / "out.mp4").shape == (1, 64, 96, 3)
    assert not (tmp_path / "imported").exists()


@pytest.mark.parametrize("name", ["out.mp4", "out"])
def test_an_unwritable_output_is_found_before_anything_is_read(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(SystemExit, match="Cannot write to"):
        main(["none.mp4", str(tmp_path / "file" / name), "--checkpoint=none.pth"])

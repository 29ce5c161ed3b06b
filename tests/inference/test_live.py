import contextlib
import functools
import io
import itertools
import json
import multiprocessing
import os
import shutil
import signal
import ssl
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest
import torch
from PIL import Image

from slowvid.datasets import iter_frames
from slowvid.datasets.sampling.windows import WindowViews
from slowvid.inference import Predictor
from slowvid.inference.live.reading import LiveDecoder, LiveWindow
from slowvid.inference.live.receiver import Receiver, WindowQueue, take_batch
from slowvid.inference.live.sources import live_source
from slowvid.inference.windows import WindowPredictor
from slowvid.runtime.reader import Spacing
from slowvid.tasks.loaded_model import load_trained
from slowvid.utils.errors import DecodeError, UserError
from tests.datasets.videos import moving_frames, numbered_frames, numbers_of, write_video
from tests.inference.senders import PASSWORD, ffmpeg, rtsp_server, running, web_server
from tests.inference.support import needs_ffmpeg, slowvid
from tests.support import free_port, wait_for

SPACING = ("--window", 0.5, "--stride", 0.4)
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("live") / "a.mp4"
    return write_video(path, moving_frames(58), options={"g": "12", "sc_threshold": "0"})


@pytest.fixture(scope="module")
def timeline(checkpoint, video):
    return list(Predictor(checkpoint).timeline(video, 0.5, 0.4))


@pytest.fixture(scope="module")
def reader(checkpoint):
    return WindowPredictor(load_trained(str(checkpoint)), "cpu").reader


def assert_same(lines, timeline):
    results = list(map(json.loads, lines))
    times = [(round(start, 3), round(end, 3), 0) for start, end, _ in timeline]
    assert [(it["start"], it["end"], it["skipped"]) for it in results] == times
    assert torch.tensor([it["scores"] for it in results]).equal(torch.stack(scores_of(timeline)))


def taken_from(queue):
    """Yield a queue's windows and breaks, as a model would take them."""
    while not queue.is_finished:
        yield from take_batch([queue]).values()


def scores_of(timeline):
    return [window.values for window in timeline]


@needs_ffmpeg
@pytest.mark.parametrize("container", ["mpegts", *map(slow, ["matroska", "nut"])])
def test_a_pipe_gives_the_files_scores(checkpoint, video, timeline, capsys, container):
    with ffmpeg(video, f"-f {container} -") as sender:
        pipe = f"/dev/fd/{sender.stdout.fileno()}"
        slowvid("predict", checkpoint, pipe, *SPACING, "--every-window")
    assert_same(capsys.readouterr().out.splitlines(), timeline)
    assert len({tuple(it.tolist()) for it in scores_of(timeline)}) == 5


@needs_ffmpeg
@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["tcp", "http"])
def test_loopback_gives_the_files_scores(checkpoint, video, timeline, capsys, scheme):
    url = f"{scheme}://127.0.0.1:{free_port()}"
    with (
        ffmpeg(video, f"-f mpegts -listen 1 {url}"),
        pytest.raises(SystemExit, match="Gave up after 4 s"),
    ):
        slowvid("predict", checkpoint, url, *SPACING, "--every-window", "--timeout", 4)
    assert_same(capsys.readouterr().out.splitlines(), timeline)


def test_a_cut_off_file_on_standard_input_is_refused(tmp_path, checkpoint):
    whole = write_video(tmp_path / "a.mkv", moving_frames(58)).read_bytes()
    (tmp_path / "a.mkv").write_bytes(whole[: len(whole) // 2])
    with open(tmp_path / "a.mkv") as file, contextlib.ExitStack() as stack:
        stack.callback(os.dup2, stack.enter_context(open(os.dup(0))).fileno(), 0)
        os.dup2(file.fileno(), 0)
        with pytest.raises(SystemExit, match="cut off"):
            slowvid("predict", checkpoint, "-")


def test_the_timeout_counts_from_the_last_frame_and_not_the_last_window(reader, monkeypatch):
    now, connections = [0], []
    monkeypatch.setattr(time, "monotonic", lambda: now[0])

    def connect(name):
        connections.append(name)
        if len(connections) == 1:
            yield LiveWindow(window(0), 0, False)
            now[0] += 100  # Frames keep coming, short of the next stride.
            yield None
            raise DecodeError("The stream has ended.")

    receiver = Receiver(
        LiveDecoder(live_source("tcp://127.0.0.1:1"), reader, Spacing(1, 300)),
        10,
        threading.Condition(),
    )
    receiver._decoder.stream = connect
    receiver._receive()
    assert len(connections) == 2 and not receiver.error


@contextlib.contextmanager
def route(kind, folder):
    """Yield what we read, and what the sender is told."""
    if kind == "rtsp":
        if not shutil.which("mediamtx"):
            pytest.skip("needs the RTSP server mediamtx")
        with rtsp_server(folder) as host:
            target = f"-f rtsp -rtsp_transport tcp rtsp://sender:word@{host}/camera"
            yield f"rtsp://me:{PASSWORD}@{host}/camera", target
    elif kind == "fifo":
        os.mkfifo(folder / "pipe")
        yield str(folder / "pipe"), f"-f nut {folder}/pipe"
    else:
        url = f"{kind}://127.0.0.1:{free_port()}"
        yield url, f"-f mpegts {'-listen 1' * (kind != 'udp')} {url}"


@needs_ffmpeg
@pytest.mark.slow
@pytest.mark.parametrize("kind", ["http", "udp", "fifo", "rtsp"])
def test_a_sender_that_is_killed_is_picked_up_again(tmp_path, reader, kind, caplog):
    # Each window starts at a key frame, wherever the stream is joined.
    options = {"g": "12", "sc_threshold": "0", "bf": "0", "x264-params": "repeat-headers=1"}
    video = write_video(tmp_path / "a.mp4", moving_frames(360), options=options)
    known = {it.views.tobytes() for it in reader.read(video, Spacing(0.4))}
    with route(kind, tmp_path) as (name, target):
        connection = LiveDecoder(live_source(name), reader, Spacing(0.4))
        others = set(multiprocessing.active_children())
        with Receiver(connection, 60, threading.Condition(), may_skip=False) as receiver:
            windows = taken_from(receiver.queue)
            # A fork in the midst of starting the sender would keep Popen waiting.
            wait_for(lambda: set(multiprocessing.active_children()) - others)
            with ffmpeg(video, target, "-re"):
                before = list(itertools.islice(windows, 3))
            time.sleep(2)
            with ffmpeg(video, target, "-re"):
                *_, last = [*before, *itertools.takewhile(bool, windows)]
                after = list(itertools.islice(windows, 3))
    assert all(it.views.tobytes() in known for it in [*before, *after])
    assert [it.start for it in before] == pytest.approx([0, 0.4, 0.8])
    assert [it.start - after[0].start for it in after] == pytest.approx([0, 0.4, 0.8])
    assert after[0].start > last.end + 1
    assert "going on at" in caplog.text and "s3cr" not in caplog.text


@needs_ffmpeg
@pytest.mark.slow
def test_ctrl_c_ends_the_open_event_and_every_process(checkpoint, video):
    words = ["predict", checkpoint, "-", "--events", "--labels", "a", "--threshold", 0]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with (
        ffmpeg(video, "-f mpegts -", "-stream_loop -1") as sender,
        running([sys.executable, "-m", "slowvid", *words], stdin=sender.stdout, **pipes) as ours,
    ):
        decoders = []
        while not (decoders and decoders[0].io_counters().write_chars > 4e5):
            assert ours.poll() is None
            time.sleep(0.1)
            decoders = psutil.Process(ours.pid).children()
        ours.send_signal(signal.SIGINT)
        out, err = ours.communicate()
    [event] = map(json.loads, out.splitlines())
    assert (event["video"], event["label"], ours.returncode) == ("stdin", "a", 130)
    assert "Scored" in err and "Traceback" not in err and not decoders[0].is_running()


@needs_ffmpeg
@pytest.mark.slow
def test_skipped_windows_are_counted_and_the_rest_keep_their_times(
    checkpoint, video, timeline, monkeypatch, capsys
):
    ended, close, predict_views = (
        threading.Event(),
        WindowQueue.close,
        WindowPredictor.predict_views,
    )
    monkeypatch.setattr(WindowQueue, "close", lambda self: (close(self), ended.set()))
    # The model's first call lasts as long as the stream.
    monkeypatch.setattr(
        WindowPredictor, "predict_views", lambda *args: ended.wait() and predict_views(*args)
    )
    with ffmpeg(video, "-f nut -") as sender:
        slowvid("predict", checkpoint, f"/dev/fd/{sender.stdout.fileno()}", *SPACING)
    out, err = capsys.readouterr()
    first, last = map(json.loads, out.splitlines())
    assert (first["start"], last["start"], last["skipped"]) == (0, 1.6, 3)
    assert torch.tensor(last["scores"]).equal(timeline[-1].values)
    assert "Scored 2 windows, and skipped 3." in err


def window(start):
    return WindowViews(start, start + 1, np.zeros(2), [])


def test_a_busy_model_gets_the_newest_window_and_every_break():
    handover = WindowQueue(0, threading.Condition())
    handover.put(window(0))
    taken = taken_from(handover)
    assert next(taken).start == 0
    for item in (window(1), window(2), None, window(3), window(4)):
        handover.put(item)
    handover.close()
    assert [it and it.start for it in taken] == [None, 4] and handover.skipped == 3


def test_a_model_that_keeps_up_misses_nothing_of_a_burst():
    handover = WindowQueue(600, threading.Condition())
    sender = threading.Thread(target=lambda: [handover.put(window(n)) for n in range(50)])
    sender.start()
    taken = itertools.islice(taken_from(handover), 50)
    assert [it.start for it in taken] == list(range(50)) and not handover.skipped
    sender.join()


def test_a_served_file_is_read_once_and_its_password_is_not_shown(
    tmp_path, checkpoint, timeline, capfd
):
    options = {"g": "12", "sc_threshold": "0"}
    data = write_video(tmp_path / "a.ts", moving_frames(58), options=options).read_bytes()
    pages = {"/a": (200, {"Content-Length": len(data)}, [data])}
    with web_server(pages, locked=True) as (host, _):
        slowvid("predict", checkpoint, f"http://me:{PASSWORD}@{host}/a?key=s3cr", *SPACING)
    out, err = capfd.readouterr()
    assert_same(out.splitlines(), timeline)
    assert f"http://{host}/a?REDACTED" in out and "s3cr" not in out + err


@pytest.mark.parametrize(
    "page", ["/a.m3u8", *map(slow, ["/a.ffconcat", "/moved", "/locked", "pipe"])]
)
def test_only_the_named_url_is_opened(tmp_path, checkpoint, capfd, page):
    pages = {"/locked": (401, {}, []), "/other.ts": (404, {}, [])}
    with web_server(pages) as (host, asked):
        other = f"http://{host}/other.ts"
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{other}\n#EXT-X-ENDLIST\n"
        pages["/a.m3u8"] = 200, {}, [playlist.encode()]
        pages["/a.ffconcat"] = 200, {}, [b"ffconcat version 1.0\nfile other.ts\n"]
        pages["/moved"] = 302, {"Location": other}, []
        with running(["printf", "%s", playlist], stdout=subprocess.PIPE) as writer:
            pipe, url = f"/dev/fd/{writer.stdout.fileno()}", f"http://me:{PASSWORD}@{host}{page}"
            with pytest.raises(SystemExit, match=r"not followed|Unauthorized") as refusal:
                slowvid("predict", checkpoint, pipe if page == "pipe" else url)
    assert set(asked) == {page} - {"pipe"}
    assert "s3cr" not in f"{refusal.value} {capfd.readouterr()}"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("rtsp://me:s3cr#et@127.0.0.1:{port}/a", "%23"),
        ("rtsp://127.0.0.1:{port}/user=me&password=s3cr a.mp4", "must be live too"),
        ("rtsp://me:s3@s3cr@127.0.0.1:{port}/a --out a.csv", "--out is for files"),
        ("rtsp://me:s3cr@127.0.0.1:{port}/a --timeout 1", "refused. Gave up"),
        ("--window rtsp://me:s3cr@127.0.0.1:{port}/a", "2"),
    ],
)
def test_no_error_shows_a_password(checkpoint, capfd, caplog, words, message):
    with pytest.raises(SystemExit, match=message) as refusal:
        slowvid("predict", checkpoint, *words.format(port=free_port()).split())
    assert "s3cr" not in f"{refusal.value} {capfd.readouterr()} {caplog.text}"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl command")
def test_a_certificate_is_checked(tmp_path, checkpoint, monkeypatch, capsys):
    pem, context = tmp_path / "a.pem", ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    make = "openssl req -x509 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    subprocess.run([*make.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    context.load_cert_chain(pem)
    data = write_video(tmp_path / "a.ts", moving_frames(9)).read_bytes()
    with web_server({"/": (200, {"Content-Length": len(data)}, [data])}, context) as (host, asked):
        url = f"https://{host.replace('127.0.0.1', 'localhost')}/"
        with pytest.raises(SystemExit, match="certificate"):
            slowvid("predict", checkpoint, url)
        assert not asked
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        slowvid("predict", checkpoint, url)
    assert "scores" in capsys.readouterr().out


@pytest.mark.slow
def test_pictures_without_times_are_timed_as_they_come(reader):
    def pictures():
        for pixels in moving_frames(30):
            Image.fromarray(pixels).save(jpeg := io.BytesIO(), "JPEG")
            head = b"--x\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % jpeg.tell()
            yield head + jpeg.getvalue() + b"\r\n"
            time.sleep(0.15)

    kind = {"Content-Type": "multipart/x-mixed-replace; boundary=x"}
    with web_server({"/": (200, kind, pictures())}) as (host, _):
        connection = LiveDecoder(live_source(f"http://{host}/"), reader, Spacing(0.5))
        *_, last = itertools.takewhile(bool, connection("camera", lambda: None))
    assert last.views.end > 2  # At FFmpeg's 25 fps it would be 1.2.


@pytest.mark.parametrize(
    "part",
    [
        b"Content-Type: image/jpeg\r\nContent-Length: %(size)d\r\n\r\n%(jpeg)b\r\n--x\r\n",
        b"\r\n--x\r\nContent-Type: image/jpeg\r\n\r\n%(jpeg)b",
        b"x\nContent-Length: %(size)d\n\n%(jpeg)b\n",
    ],
    ids=["boundary after each picture", "no length", "no dashes or type"],
)
def test_motion_jpeg_of_simple_cameras(part):
    parts = []
    for pixels in numbered_frames(12):
        Image.fromarray(pixels).save(jpeg := io.BytesIO(), "JPEG")
        parts.append(part % {b"size": jpeg.tell(), b"jpeg": jpeg.getvalue()})
    kind = {"Content-Type": "multipart/x-mixed-replace;boundary=x"}
    with (
        web_server({"/": (200, kind, parts)}) as (host, asked),
        live_source(f"http://{host}/").open() as stream,
    ):
        frames = [frame for packet in stream.packets() for frame in packet.decode()]
    assert [numbers_of(frame.to_ndarray(format="rgb24")) for frame in frames] == list(range(12))
    assert len(asked) == 1


@pytest.mark.parametrize("fps", [30, 10])
def test_pushed_frames_give_the_files_timeline(tmp_path, checkpoint, fps):
    video = write_video(tmp_path / "a.mp4", moving_frames(fps + 3), fps=fps)
    model = Predictor(checkpoint)
    expected = list(model.timeline(video, 0.5, 0.4))
    stream, buffer = model.stream(fps, 0.5, 0.4), torch.empty(48, 64, 3, dtype=torch.uint8)
    for first in (None, 100):
        windows = []
        for number, frame in enumerate(iter_frames(video)):
            windows += stream.push(buffer.copy_(frame).numpy(), first and first + number / fps)
        windows += stream.finish()
        times = np.array([it[:2] for it in windows]) - (first or 0)
        np.testing.assert_allclose(times, [it[:2] for it in expected], atol=1e-9)
        torch.testing.assert_close(scores_of(windows), scores_of(expected), rtol=0, atol=0)
    with pytest.raises(UserError, match="uint8"):
        stream.push(buffer / 255)
    stream.push(buffer, 5)
    with pytest.raises(UserError, match="cannot follow"):
        stream.push(buffer, 4)

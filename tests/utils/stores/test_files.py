"""Files, lists and folders in a store."""

import multiprocessing
import os
import signal

import pytest

from slowvid.checkpoint.files import write_checkpoint
from slowvid.checkpoint.store import CheckpointStore
from slowvid.datasets.builtin.charades import Charades
from slowvid.datasets.builtin.kinetics import Kinetics
from slowvid.datasets.catalog import Catalog, load_catalog
from slowvid.datasets.identity import identify
from slowvid.report.offline import offline
from slowvid.utils import files
from slowvid.utils.errors import StoreError, UserError
from slowvid.utils.files import atomic_write, is_store, move, pathmgr, read_text
from slowvid.utils.outputs import check_outputs, set_aside
from slowvid.utils.stores import client
from slowvid.utils.stores.growing_files import GrowingFile
from tests.datasets.frame_data import write_frames
from tests.support import make_config
from tests.utils.stores.server import SECRET


def catalog_of(folder, *overrides, split="train"):
    cfg = make_config("DATA.PATH_TO_DATA_DIR", folder, "MODEL.NUM_CLASSES", 0, *overrides)
    return load_catalog(cfg, split)


def save(bucket, step):
    write_checkpoint(f"{bucket}/run/checkpoints/checkpoint_resume_{step:08}.pyth", {"step": step})


def names_in(catalog):
    return [catalog.name(index) for index in range(len(catalog))]


@pytest.mark.slow
def test_a_listing_of_more_than_a_thousand_objects_is_whole(s3, bucket):
    names = [f"a/{number:04}.mp4" for number in range(1050)] + ["b/last.mp4"]
    s3.pipe({f"{bucket}/Train/{name}": b"" for name in names}, batch_size=8)
    s3.pipe_file(f"{bucket}/val/a/x.mp4", b"")
    assert names_in(catalog_of(bucket)) == names


def test_a_list_is_checked_against_the_store(s3, bucket):
    rows = f"./a b.mp4 0\n../more/é#1[2].mp4 1\n{bucket}/more/c.mp4 1\nd 0\ngone.mp4 0\n"
    present = ("set/a b.mp4", "more/é#1[2].mp4", "more/c.mp4", "set/d.mp4", "set/val.csv")
    s3.pipe_file(f"{bucket}/set/train.csv", rows.encode("utf-16"))
    for name in present:
        s3.pipe_file(f"{bucket}/{name}", name.encode())
    with pytest.raises(UserError, match=r"train.csv, line 5: there is no s3://.*gone.mp4"):
        catalog_of(f"{bucket}/set/")
    catalog = catalog_of(f"{bucket}/set/", "DATA.SKIP_MISSING", True)
    assert [read_text(catalog.path(index)) for index in range(4)] == list(present[:4])
    with pytest.raises(UserError, match="is not a folder"):
        catalog_of(f"{bucket}/typo")


def test_a_list_cannot_name_another_bucket(s3, bucket, requests, tmp_path):
    other = f"{bucket}-other"
    s3.mkdir(other)
    s3.pipe({f"{other}/a.mp4": b"x", f"{bucket}/b.mp4": b"y", f"{bucket}/val.csv": b""})
    rows = f"b.mp4 0\n{other}/a.mp4 1\n"
    s3.pipe_file(f"{bucket}/train.csv", rows.encode())
    (tmp_path / "train.csv").write_text(rows)
    for folder in (bucket, str(tmp_path)):
        with pytest.raises(UserError, match=r"line 2: .* is a URL"):
            catalog_of(folder)
    s3.pipe_file(f"{bucket}/up.csv", f"b.mp4 0\n../{other[5:]}/a.mp4 1\n".encode())
    with pytest.raises(UserError, match="line 2: there is no"):
        catalog_of(bucket, "DATA.TRAIN_LIST", "up.csv")

    class Own(Kinetics):
        def load_catalog(self, cfg, split):
            return Catalog([f"{other}/a.mp4"], [0], ["a"], bucket)

    with pytest.raises(UserError, match=r"DATA\.ALLOW_URLS"):
        Own(make_config(), "train")
    with pytest.raises(UserError, match="never fetched unasked"), offline(f"{bucket}/run"):
        assert read_text(f"{bucket}/b.mp4") == "y"
        assert {client.bucket_of(path) for _, path in requests} == {bucket}
        read_text(f"{other}/a.mp4")
    assert read_text(catalog_of(bucket, "DATA.ALLOW_URLS", True).path(1)) == "x"


def test_class_folders_are_divided_and_recognised_as_on_a_disk(s3, bucket, tmp_path):
    for number in range(12):
        (path := tmp_path / f"videos/{'ab'[number % 2]}/{number}.mp4").parent.mkdir(
            parents=True, exist_ok=True
        )
        path.write_bytes(bytes([number % 10]) * 7000 * (1 + number % 10))
    s3.put(str(tmp_path / "videos"), f"{bucket}/videos", recursive=True)
    s3.call_s3("put_object", Bucket=bucket[5:], Key="videos/a/", Body=b"")  # As a console makes.
    here = catalog_of(str(tmp_path / "videos"), "OUTPUT_DIR", str(tmp_path / "out"))
    there = catalog_of(f"{bucket}/videos", "OUTPUT_DIR", f"{bucket}/out")
    assert there.fingerprint() == here.fingerprint()
    assert identify([f"{bucket}/videos/b/9.mp4"]) == identify([str(tmp_path / "videos/b/9.mp4")])
    s3.pipe_file(f"{bucket}/videos/labels.csv", b"0.mp4,x\n1.mp4,y\n")
    with pytest.raises(UserError, match="may give these videos their labels"):
        catalog_of(f"{bucket}/videos", "OUTPUT_DIR", f"{bucket}/out")


def test_a_local_list_of_whole_paths_is_divided_as_on_a_disk(s3, bucket, tmp_path):
    contents = {f"{bucket}/videos/{n}.a?{n}.mp4": bytes([n // 2]) * 7000 for n in range(40)}
    s3.pipe(contents)
    (tmp_path / "found.csv").write_text("".join(f"{p},{c[0] % 2}\n" for p, c in contents.items()))
    keys = "DATA.TRAIN_LIST", tmp_path / "found.csv", "OUTPUT_DIR", tmp_path / "out"
    splits = [catalog_of(f"{bucket}/videos", *keys, split=it) for it in ("train", "val", "test")]
    distinct = [{contents[name] for name in names_in(it)} for it in splits]
    assert all(distinct) and sum(map(len, distinct)) == 20


def test_an_existing_object_is_set_aside(s3, bucket):
    s3.pipe_file(video := f"{bucket}/videos/a.mp4", b"precious")
    with pytest.raises(UserError, match="contains the input"):
        check_outputs([f"{bucket}/videos"], [video], are_folders=True)
    with set_aside([f"{bucket}/videos"]):
        assert not pathmgr.exists(video)
    with set_aside([video]), atomic_write(video) as file:
        file.write(b"new")
    assert s3.cat_file(video) == b"new"
    assert s3.cat_file(f"{bucket}/videos/earlier_output_1/a.mp4") == b"precious"


def test_a_frame_lists_missing_videos_are_skipped(s3, bucket, tmp_path):
    write_frames(tmp_path / "data", "train.csv", {"a": 2, "b": 2}, lambda *_: "0")
    (tmp_path / "data/b/b_000002.png").unlink()
    s3.put(str(tmp_path / "data"), f"{bucket}/data", recursive=True)
    cfg = make_config("DATA.PATH_TO_DATA_DIR", f"{bucket}/data", "DATA.SKIP_MISSING", True)
    cfg.DATA.MULTI_LABEL = True
    assert len(Charades(cfg, "train")) == 1


def test_writes_are_whole_and_seen_at_once(s3, bucket):
    with atomic_write(f"{bucket}/a/b/old.txt", "w") as file:
        file.write("é\r\n")
    with pytest.raises(ZeroDivisionError), atomic_write(f"{bucket}/a/b/old.txt", "w") as file:
        file.write("half")
        raise ZeroDivisionError
    assert pathmgr.ls(f"{bucket}/a") == ["b"]
    s3.pipe_file(f"{bucket}/a/new.txt", b"1")
    with pathmgr.open(f"{bucket}/a/new.txt", "a") as file:
        file.write("2")
    move(f"{bucket}/a", f"{bucket}/c")
    expected = {f"{bucket[5:]}/c/b/old.txt": "é\r\n".encode(), f"{bucket[5:]}/c/new.txt": b"12"}
    assert s3.cat(s3.find(bucket)) == expected
    with pytest.raises(StoreError, match="there is no bucket"):
        files.require_writable(f"{bucket}-typo/run")
    assert not s3.exists(f"{bucket}-typo")


def test_a_forked_worker_and_its_parent_both_go_on_reading(s3, bucket):
    s3.pipe_file(path := f"{bucket}/a.txt", b"text")
    assert read_text(path) == "text"
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(read_text, [path]).get(60) == "text"
    assert read_text(path) == "text"


def test_logs_go_in_batches_and_before_each_checkpoint(s3, bucket):
    log = GrowingFile(path := f"{bucket}/run/log")
    for line in (b"1", b"2", b"3"):
        log.append(line)
    assert s3.cat_file(path) == b"1"
    save(bucket, 1)
    log.append(b"4")
    assert s3.cat_file(path) == b"123"
    log.close()
    assert s3.cat_file(path) == b"1234"


def test_a_store_that_is_down_has_no_missing_or_damaged_files(server, s3, bucket, monkeypatch):
    store = CheckpointStore(f"{bucket}/run")
    save(bucket, 1)
    server.process.send_signal(signal.SIGSTOP)
    try:
        os.waitpid(server.process.pid, os.WUNTRACED)  # Until all its threads have stopped.
        with monkeypatch.context() as patch, pytest.raises(StoreError, match="no answer in time"):
            patch.setattr(client, "_PATIENCE_SECONDS", 0.1)
            pathmgr.isfile(store.best_path)
    finally:
        server.stop()
    for attempt in (
        lambda: store.newest(fall_back=True),
        lambda: catalog_of(bucket, "DATA.SKIP_MISSING", True),
        lambda: identify([f"{bucket}/a.mp4"]),
        lambda: read_text(f"{bucket}/train.csv"),
    ):
        with pytest.raises(StoreError, match="The store is down"):
            attempt()
    with pytest.raises(StoreError, match="was saved as") as caught:
        save(bucket, 2)
    rescued = f"{os.environ['XDG_CACHE_HOME']}/slowvid/unsent/s3/{bucket[5:]}/run"
    assert CheckpointStore(rescued).newest()[0] in str(caught.value)


@pytest.mark.parametrize("secret", [SECRET, f"with/{SECRET}"])
def test_credentials_in_a_path_are_refused_and_not_shown(server, secret):
    with pytest.raises(StoreError, match="never from a path") as caught:
        catalog_of(f"s3://key:{secret}@bucket/videos")
    assert SECRET not in str(caught.value)


def test_a_users_own_handler_comes_first(monkeypatch):
    class Own(files.URLHandler):
        def _get_supported_prefixes(self):
            return ["s3://own"]

    monkeypatch.setattr(pathmgr, "_path_handlers", pathmgr._path_handlers.copy())
    pathmgr.register_handler(Own(), allow_override=False)
    assert [is_store(f"s3://{name}/a.mp4") for name in ("own", "other")] == [False, True]

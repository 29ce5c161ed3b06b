import csv
import io
import json
import pickle
import shutil
import sys

import numpy as np
import pytest
from PIL import Image
from slowvid.projects.refvos import canvas
from slowvid.projects.refvos.data import lists
from slowvid.projects.refvos.data.dataset import clip_positions
from slowvid.projects.refvos.data.masks import PaletteMasks
from slowvid.projects.refvos.data.scenes import DIRECTIONS
from slowvid.projects.refvos.data.youtube_vos import read_expressions

from slowvid.datasets import DecodeError, build_dataset
from slowvid.utils.errors import UserError
from slowvid.utils.seeding import seed_cpu
from tests.projects.refvos import support
from tests.projects.refvos.support import SENTENCE, box, dataset, names, numbers, sample


def test_prepared_a2d(tmp_path):
    data = dataset("a2d_sentences", support.prepared_a2d(tmp_path))
    middle, first, last = (sample(data, index) for index in range(3))
    assert middle["sentence"] == SENTENCE
    assert numbers(middle["frames"]) == numbers(middle["flows"]) == [4, 6, 5]
    assert np.array_equal(middle["truth"], box(1, 5))
    assert np.array_equal(middle["mask"], np.pad(box(1, 5), [(4, 4), (0, 0)]))
    assert not middle["frames"][:, :4].any() and not middle["flows"][:, -4:].any()
    assert numbers(first["frames"]) == [1, 2, 1]
    assert (numbers(last["frames"]), numbers(last["flows"])) == ([8, 9, 9], [8, 8, 8])


def test_training_draws_gaps_and_jitters_only_the_frames(tmp_path):
    jitter = ("REFVOS.DATA.COLOR_JITTER", [0.1, 0.05, 0.05])
    data = dataset("a2d_sentences", support.prepared_a2d(tmp_path), "train", *jitter)
    seed_cpu(0)
    samples = [sample(data, max_gap=2) for _ in range(60)]
    assert {tuple(numbers(it["flows"])) for it in samples} == {
        (earlier, later, 5) for earlier in (3, 4) for later in (6, 7)
    }
    assert {it["flows"][-1, 16, 16, 0].item() for it in samples} == {100}
    assert len({it["frames"][-1, 16, 16, 0].item() for it in samples}) > 5
    assert clip_positions(1, 9, neighbours=2) == [0, 0, 2, 3, 1]


def test_downloaded_a2d(tmp_path, caplog):
    data = dataset("a2d_sentences", support.downloaded_a2d(tmp_path))
    assert names(data) == ["-a/00002: a cat", f"-a/00002: {SENTENCE}", f"-a/00005: {SENTENCE}"]
    assert "a2d_annotation.txt, line 4" in caplog.text
    for index, (instance, frame) in enumerate([(0, 2), (1, 2), (1, 5)]):
        found = sample(data, index)
        assert np.array_equal(found["truth"], box(instance, frame))
        assert numbers(found["frames"]) == numbers(found["flows"]) == [frame - 1, frame + 1, frame]
    assert names(dataset("a2d_sentences", tmp_path, "train")) == [
        "b/00002: a ball",
        "b/00005: a ball",
    ]
    assert np.array_equal(sample(pickle.loads(pickle.dumps(data)))["truth"], box(0, 2))


def test_downloaded_jhmdb(tmp_path):
    data = dataset("jhmdb_sentences", support.downloaded_jhmdb(tmp_path))
    for index, frame in zip(range(len(data)), (2, 5, 8), strict=True):
        found = sample(data, index)
        assert (found["sentence"], numbers(found["frames"])[-1]) == (SENTENCE, frame)
        assert np.array_equal(found["truth"], box(0, frame))
    assert len(dataset("jhmdb_sentences", tmp_path, "test", "REFVOS.DATA.JHMDB_FRAMES", 0)) == 9


@pytest.mark.parametrize("mode", ["L", "1", "RGB"])
def test_prepared_jhmdb_has_white_masks(tmp_path, mode):
    support.write_frames(tmp_path / "allframes/v", range(1, 4))
    support.write_frames(tmp_path / "allframes_flow/v", range(1, 4))
    mask = Image.fromarray(box(0, 2)).convert(mode)
    mask.save(support.at(tmp_path / "Annotations_visualize/v/00002.png"))
    support.at(tmp_path / "jhmdb_txt/test.txt").write_text("v/00002,0,0,0,a man\n")
    assert np.array_equal(sample(dataset("jhmdb_sentences", tmp_path))["truth"], box(0, 2))


def test_refcoco(tmp_path):
    pytest.importorskip("pycocotools")
    root = support.refcoco(tmp_path)
    found = sample(dataset("refcoco", root, "train"))
    assert (found["sentence"], numbers(found["frames"])) == (SENTENCE, [3, 3, 3])
    assert (found["flows"][:, 4:-4] == 255).all()
    assert np.array_equal(found["mask"][4:-4], box(0, 4))
    truth = sample(dataset("refcoco", root, "test", "REFVOS.DATA.TEST_SPLIT", "testA"))["truth"]
    assert truth[:, 2].all() and truth.sum() == support.HEIGHT
    with pytest.raises(UserError, match="splits testA, train, val, and no 'test'"):
        dataset("refcoco", root)
    (root / "refcoco/refs(unc).p").write_bytes(pickle.dumps([print]))
    with pytest.raises(UserError, match="could run code"):
        dataset("refcoco", root)


def test_youtube_vos_holds_out_whole_videos(tmp_path):
    root, share = support.youtube_vos(tmp_path), ("REFVOS.DATA.HELD_OUT_SHARE", 0.5)
    train, val = (dataset("ref_youtube_vos", root, split, *share) for split in ("train", "val"))
    assert len(train) == len(val) == 8
    assert not {name[:10] for name in names(train)} & {name[:10] for name in names(val)}
    found = sample(val, 2)
    assert (found["sentence"], numbers(found["frames"])) == (SENTENCE, [2, 4, 3])
    assert np.array_equal(found["truth"], box(1, 10))
    with pytest.raises(UserError, match="HELD_OUT_SHARE is 0"):
        dataset("ref_youtube_vos", root, "val")

    (root / "valid/JPEGImages").mkdir(parents=True)
    meta = {"videos": {"v": {"frames": ["00000"], "expressions": {"0": {"exp": "a dog"}}}}}
    (root / "valid/meta_expressions.json").write_text(json.dumps(meta))
    with pytest.raises(UserError, match="has no obj_id"):
        dataset("ref_youtube_vos", root, "test", "REFVOS.DATA.TEST_SPLIT", "valid")


@pytest.mark.parametrize(
    ("write", "name", "lost", "message"),
    [
        (support.prepared_a2d, "a2d_sentences", "allframes/b.mp4/00003.png", "00003 is missing"),
        (support.prepared_a2d, "a2d_sentences", "allframes_flow/b.mp4/00001.png", "00001.png: no"),
        (support.prepared_a2d, "a2d_sentences", "allframes_flow", "refvos.flow"),
        (support.prepared_a2d, "a2d_sentences", "Annotations_visualize/c", "c/00005.png: no"),
        (support.downloaded_a2d, "a2d_sentences", "Release/clips320H/b.mp4", "b.mp4: no such"),
        (support.downloaded_a2d, "a2d_sentences", "a2d_annotation_with_instances/b", "b: no .h5"),
        (support.downloaded_a2d, "a2d_sentences", "a2d_annotation.txt", "no a2d_annotation.txt"),
        (support.downloaded_jhmdb, "jhmdb_sentences", "puppet_mask", "puppet_mask.mat"),
        (support.youtube_vos, "ref_youtube_vos", "train/JPEGImages/0043f083b5/00005.jpg", "00005"),
    ],
)
def test_what_is_missing_is_named_at_the_start(tmp_path, write, name, lost, message):
    path = write(tmp_path) / lost
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    with pytest.raises(UserError, match=message):
        dataset(name, tmp_path, "test" if "jhmdb" in name else "train")


def test_bad_masks_are_named(tmp_path):
    data = dataset("a2d_sentences", support.prepared_a2d(tmp_path))
    path = tmp_path / "Annotations_visualize/-a/00005.png"
    for spoil, message in [
        (lambda: Image.new("RGB", (32, 24), "red").save(path), "palette PNG"),
        (lambda: Image.new("P", (24, 32)).save(path), "24x32, but the frame"),
        (lambda: path.write_bytes(b""), "not a readable mask"),
    ]:
        spoil()
        with pytest.raises(DecodeError, match=f"00005.png.*{message}"):
            sample(data)


def test_a_missing_package_says_what_to_install(tmp_path, monkeypatch):
    support.downloaded_a2d(tmp_path)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(UserError, match=r"h5py.*refvos extra"):
        dataset("a2d_sentences", tmp_path)


@pytest.mark.parametrize(
    ("delimiter", "encoding"), [(",", "utf-8-sig"), (";", "cp1252"), ("\t", "utf-16")]
)
def test_lists_as_spreadsheets_save_them(tmp_path, delimiter, encoding):
    text = io.StringIO()
    rows = [["Sentences"], ["", "query", "Video ID", "instance_id"], [0, SENTENCE, "-a", "1.0"], []]
    csv.writer(text, delimiter=delimiter).writerows(rows)
    (path := tmp_path / "list.csv").write_bytes(text.getvalue().encode(encoding))
    assert [row[1:4] for row in lists.read_a2d_sentences(str(path))] == [("-a", SENTENCE, 1)]


def test_bad_rows_are_named(tmp_path):
    (path := tmp_path / "list.txt").write_text("video_id,instance_id,query\na,x,cat\nb,1\n")
    with pytest.raises(UserError, match=r"(?s)line 2: the instance is 'x'.*line 3: cannot read"):
        lists.read_a2d_sentences(str(path))
    path.write_text("a/00001,0,0,0,cat\n# A comment\n#NAME?,0,0,0,cat\n")
    with pytest.raises(UserError, match=r"^[^\n]*line 3: cannot read"):
        lists.read_prepared_list(str(path))


def test_the_real_lists(shared):
    folder = shared / "data/annotations"
    a2d = lists.read_a2d_sentences(str(folder / "a2d/a2d_annotation.txt"))
    jhmdb = lists.read_jhmdb_sentences(str(folder / "a2d/jhmdb_annotation.txt"))
    assert (len(a2d), len(jhmdb)) == (6655, 928)
    assert [row.video for row in a2d if row.instance is None] == ["T6bNPuKV-wY"]
    for rows, name in ((a2d, "a2d"), (jhmdb, "jhmdb")):
        with open(folder / f"a2d/{name}_annotation.txt") as file:
            expected = [(it["video_id"], it["query"].split()) for it in csv.DictReader(file)]
        assert [(row.video, row.sentence.split(" ")) for row in rows] == expected
    assert len(lists.read_names(str(folder / "a2d/a2d_missed_videos.txt"))) == 28
    videos = read_expressions(str(folder / "ref_youtube_vos/meta_expressions.json"))
    assert (len(videos), sum(len(it.sentences) for it in videos.values())) == (507, 2096)


def test_the_real_palette_masks(shared):
    paths = sorted((shared / "data/davis/Annotations/480p").glob("*/*.png"))
    assert len(paths) == 4
    for path in paths:
        counts = Image.open(path).histogram()
        found = [PaletteMasks(str(path.parent), index).read(path.stem).sum() for index in (1, 2)]
        assert found == counts[1:3] and found[0] > 1000


@pytest.mark.parametrize("shape", [(90, 160), (161, 75), (30, 31)])
def test_a_mask_survives_the_way_to_the_square_and_back(shape):
    mask = np.zeros(shape, bool)
    mask[shape[0] // 8 : shape[0] // 2, shape[1] // 2 :] = True
    square = canvas.pad_to_square(
        canvas.resize_and_stack([mask], canvas.fitted_size(shape, 320)), 320
    )[0]
    restored = canvas.restored_mask(20 * square - 10.0, shape).numpy()
    assert (restored & mask).sum() / (restored | mask).sum() > 0.9


def test_only_motion_tells_the_twins_of_a_scene_apart(tmp_path):
    data = build_dataset(support.config("OUTPUT_DIR", tmp_path, "REFVOS.MODEL.SIZE", 48), "train")
    for index in range(0, len(data), 3):
        scene = data.item(index)[0].clip
        first, second, third = scene.objects
        assert first[:2] == second[:2] and first.radius == second.radius
        assert first.color != third.color and first.direction != second.direction
        found = sample(data, index)
        assert found["sentence"].endswith(first.direction)
        dx, dy = DIRECTIONS[first.direction]
        now, later = scene.frames([2, 3])
        assert (now == np.roll(later, (-dy, -dx), (0, 1)))[found["mask"].numpy()].mean() > 0.9
        assert len(found["flows"][-1][found["mask"]].unique(dim=0)) == 1


@pytest.mark.parametrize(
    ("write", "name", "split", "media"),
    [
        (support.downloaded_a2d, "a2d_sentences", "test", "Release/clips320H/-a.mp4"),
        (support.youtube_vos, "ref_youtube_vos", "train", "train/JPEGImages/003234408d"),
        (support.refcoco, "refcoco", "train", "images/*/*/*/*.jpg"),
    ],
)
def test_a_sample_is_known_by_its_whole_video(tmp_path, write, name, split, media):
    data = support.dataset(name, write(tmp_path), split)
    assert list(data.media(0)) == list(data.media(1)) == list(map(str, tmp_path.glob(media)))


def test_a_row_shows_another_instance(tmp_path):
    before = support.dataset("a2d_sentences", support.prepared_a2d(tmp_path), "train")
    (tmp_path / "a2d_txt/train.txt").write_text("b/00005,0,0,1,a cat\nc/00005,0,0,1,a bird\n")
    after = support.dataset("a2d_sentences", tmp_path, "train")
    assert before.row(0) != after.row(0) and before.row(1) == after.row(1)


def test_an_incomplete_download_is_scored_only_on_request(tmp_path):
    (support.downloaded_a2d(tmp_path) / "a2d_annotation_with_instances/-a/00005.h5").unlink()
    with pytest.raises(UserError, match="1 of the 2 masks"):
        support.dataset("a2d_sentences", tmp_path)
    assert len(support.dataset("a2d_sentences", tmp_path, "test", "DATA.SKIP_MISSING", True)) == 2

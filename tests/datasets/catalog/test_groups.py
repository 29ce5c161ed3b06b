import random
import re
import shutil
from collections import Counter

import pytest

from slowvid.datasets import build_dataset
from slowvid.datasets.catalog.groups import Grouping, group_key
from slowvid.datasets.catalog.stratified_split import SPLITS, SplitRule, split_videos
from slowvid.engine.crossval.folds import all_videos
from slowvid.utils.errors import UserError
from tests.engine.pixel_runs import PIXELS, config, run, write_list
from tests.inference.support import slowvid


def groups_by_split(cfg):
    datasets = [build_dataset(cfg, split) for split in SPLITS]
    return [{it.group_of(index) for index in range(len(it))} for it in datasets]


def test_splitting_by_clip_scores_the_background_and_the_default_does_not(recordings, tmp_path):
    leaky = run(recordings, tmp_path / "clips", "DATA.AUTO_GROUPS", False)["test"]
    honest = run(recordings, tmp_path / "default")["test"]
    assert leaky["auc_low"] > 0.75 and leaky["kept_apart"] == "videos"
    assert honest["auc_low"] < 0.5 < honest["auc_high"] and honest["auc"] < 0.8
    assert (honest["kept_apart"], honest["num_groups"]) == ("sub-folders", 12)
    assert "set shares no sub-folders" in (tmp_path / "default/stdout.log").read_text()


@pytest.mark.parametrize(
    ("name", "group"),
    [
        ("Archery/v_Archery_g01_c02.avi", "v_Archery_g01"),
        ("run/-3B32lodo2M_000059_000069.mp4", "-3B32lodo2M"),
        ("fight/match 3_24.000-28.500.mp4", "match 3"),
        ("fight/day 2/take_24.000-28.500.mp4", "day 2"),
        ("Archery/v_Archery_g01_c02_0.000-2.000.mp4", "v_Archery_g01"),
        ("fight/day 2/late/1.mp4", "day 2"),
        ("fight/001.mp4", "fight/001.mp4"),
    ],
)
def test_what_is_a_group_by_default(name, group):
    assert Grouping(in_class_folders=True)(name)[0] == group


@pytest.mark.parametrize(
    ("clip", "sources", "others"),
    [
        ("fight/1_2.000-4.000.mp4", ["calm/1.avi", "fight/1.mp4"], ["fight/11.mp4"]),
        ("fight/take_2.000-4.000.mp4", ["calm/day 1/take.mp4", "calm/day 1/b.mp4"], ["calm/b.mp4"]),
        ("fight/day 1/take_2.000-4.000.mp4", ["calm/day 1/take.mp4"], ["calm/day 2/take.mp4"]),
        ("fight/calm/1_2.000-4.000.mp4", ["calm/1.mp4"], ["fight/1.mp4"]),
        ("fight/a.avi_2.000-4.000.mp4", ["calm/a.avi"], ["calm/a.mkv"]),
    ],
)
def test_a_cut_clip_joins_each_video_that_it_may_be_from(clip, sources, others):
    names = [clip, *sources, *others]
    group = Grouping().fitted_to(names, in_class_folders=True)
    assert [name for name in names if group(name)[0] == group(clip)[0]] == [clip, *sources]
    apart = Grouping(automatic=False).fitted_to(names, in_class_folders=True)
    assert len({apart(name)[0] for name in names}) == len(names)


@pytest.fixture
def videos_and_cuts(recordings, tmp_path):
    """Each recording as one video, and a clip of it in the other class."""
    for camera in recordings.glob("*/*"):
        own, other = sorted("ab", key=camera.parent.name.__ne__)
        for number, name in enumerate(
            [f"{own}/{camera.name}.mp4", f"{other}/{camera.name}_1.000-2.000.mp4"]
        ):
            (tmp_path / "data" / name).parent.mkdir(exist_ok=True, parents=True)
            shutil.copy(camera / f"{number}.mp4", tmp_path / "data" / name)
    return tmp_path / "data"


def list_videos(data, name, paths):
    rows = (f"{path.relative_to(data)},{path.parent.name}" for path in sorted(paths))
    (data / name).write_text("\n".join(["path,label", *rows]))


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_video_and_its_cut_clips_stay_in_one_split(videos_and_cuts, tmp_path, is_listed):
    if is_listed:
        list_videos(videos_and_cuts, "train.csv", videos_and_cuts.rglob("*.mp4"))
    cfg = config(videos_and_cuts, tmp_path / "run")
    cameras = [
        {re.search(r"camera \d+", it.name(index))[0] for index in range(len(it))}
        for it in (build_dataset(cfg, split) for split in SPLITS)
    ]
    groups = groups_by_split(cfg)
    assert sum(map(len, cameras)) == sum(map(len, groups)) == 40


@pytest.mark.parametrize(("whole", "cut"), [("train", "test"), ("test", "train")])
def test_given_splits_that_part_a_video_from_its_clips(
    videos_and_cuts, tmp_path, caplog, whole, cut
):
    clips = set(videos_and_cuts.rglob("*_*.mp4"))
    list_videos(videos_and_cuts, f"{whole}.csv", set(videos_and_cuts.rglob("*.mp4")) - clips)
    list_videos(videos_and_cuts, f"{cut}.csv", clips)
    cfg = config(videos_and_cuts, tmp_path / "run")
    with pytest.raises(UserError, match=r"share 40 recordings.*_1\.000-2\.000\.mp4 .* cut from"):
        build_dataset(cfg, "test")
    build_dataset(config(videos_and_cuts, tmp_path / "run", "DATA.AUTO_GROUPS", False), "test")
    assert "share" not in caplog.text
    allowed = config(videos_and_cuts, tmp_path / "run", "DATA.ALLOW_OVERLAP", True)
    build_dataset(allowed, "test")
    assert "The train and test splits share 40 recordings" in caplog.text
    assert len({row.group for row in all_videos(cfg).rows}) == 40


@pytest.mark.parametrize("seed", range(20))
def test_splits_keep_groups_whole_and_have_every_class(seed):
    chance = random.Random(seed)
    groups = {}
    for group in range(60):
        own = chance.sample("abc", chance.choice([1, 1, 2]))
        groups |= {
            f"{chance.choice(own)}/{group}-{n}": str(group) for n in range(chance.randint(1, 8))
        }
    splits = split_videos(list(groups), SplitRule(0.15, 0.25, seed), groups=groups)
    assert sorted(name for names in splits.values() for name in names) == sorted(groups)
    assert sum(len({groups[name] for name in names}) for names in splits.values()) == 60
    sizes, tested = (Counter(name[0] for name in names) for names in (groups, splits["test"]))
    assert all(abs(tested[label] / size - 0.25) < 0.12 for label, size in sizes.items())
    assert {name[0] for name in splits["val"]} == set("abc")


@pytest.mark.parametrize(
    ("header", "keys"),
    [
        ("group", []),
        ("Subject ID", ["DATA.GROUP_COLUMN", "subject id"]),
        ("note", ["DATA.GROUP_PATTERN", r"camera (\d+)"]),
    ],
)
def test_declared_groups_stay_whole_also_in_a_prepared_copy(recordings, tmp_path, header, keys):
    data = write_list(tmp_path / "data", recordings, f"label,{header}", lambda c, r, n: f"{c},{r}")
    groups = groups_by_split(config(data, tmp_path / "run", *keys))
    assert sum(map(len, groups)) == len(set().union(*groups)) == 40
    if header == "note":
        keys += ["DATA.PATH_TO_DATA_DIR", data, "OUTPUT_DIR", tmp_path / "run"]
        slowvid("prepare", "--cfg", PIXELS, "--out", tmp_path / "copy", "--workers", 1, *keys)
        assert groups_by_split(config(tmp_path / "copy", tmp_path / "other")) == groups


@pytest.mark.parametrize(
    ("header", "cells", "keys", "message"),
    [
        ("label,group,split", lambda c, r, n: f"{c},{r},{SPLITS[n % 3]}", [], "share 40 listed"),
        (
            "label,group",
            lambda c, r, n: f"{c},{c}",
            ["DATA.TEST_FRACTION", 0.3],
            r"too few groups.*a has 1.*crossval",
        ),
        ("label,group", lambda c, r, n: f"{c},{r or ''}", [], r"line \d+: the row has no group"),
        ("label", lambda c, r, n: c, ["DATA.GROUP_COLUMN", "who"], "has no column who"),
        ("label", lambda c, r, n: c, ["DATA.GROUP_PATTERN", "day"], "finds nothing in"),
    ],
)
def test_what_would_leak_is_refused(recordings, tmp_path, header, cells, keys, message):
    data = write_list(tmp_path / "data", recordings, header, cells)
    with pytest.raises(UserError, match=message):
        groups_by_split(config(data, tmp_path / "run", *keys))


def test_a_saved_split_that_parts_groups_is_refused_unless_that_is_allowed(recordings, tmp_path):
    before = build_dataset(config(recordings, tmp_path, "DATA.AUTO_GROUPS", False), "test")
    with pytest.raises(UserError, match=r"share \d+ sub-folders.*saved by an earlier run"):
        build_dataset(config(recordings, tmp_path), "test")
    after = build_dataset(config(recordings, tmp_path, "DATA.ALLOW_OVERLAP", True), "test")
    assert after.fingerprint() == before.fingerprint()


@pytest.mark.parametrize(
    ("trained", "tested", "kind"),
    [
        ("a/v_Run_g01_c01.mp4", "a/v_Run_g01_c02.mp4", "recordings"),
        ("a/Day 1/first.mp4", "b/day 1/second.mp4", "sub-folders"),
    ],
)
def test_given_splits_that_share_a_recording_by_name_are_refused(tmp_path, trained, tested, kind):
    for name in (f"train/{trained}", "train/b/other.mp4", f"test/{tested}"):
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / name).write_text(name)
    with pytest.raises(UserError, match=f"train and test splits share 1 {kind}.*AUTO_GROUPS"):
        build_dataset(config(tmp_path / "data", tmp_path / "run"), "test")
    unrelated = config(tmp_path / "data", tmp_path / "run", "DATA.AUTO_GROUPS", False)
    assert len(build_dataset(unrelated, "test")) == 1


@pytest.mark.parametrize("spellings", [("p{}", "P{}"), ("{}", "{}.0"), ("{}", "00{}")])
def test_the_spellings_of_a_group_are_one_group(recordings, tmp_path, spellings):
    def cells(label, recording, clip):
        return f"{label},{spellings[clip % 2].format(recording)}"

    cfg = config(write_list(tmp_path / "data", recordings, "label,group", cells), tmp_path / "run")
    assert sum(map(len, groups_by_split(cfg))) == 40
    assert len({row.group for row in all_videos(cfg).rows}) == 40


def test_long_numbers_and_decimals_stay_different_groups():
    names = ["12345678901234567890", "12345678901234567891", "1.1", "1.10", "0", "10", "100"]
    assert len(set(map(group_key, names))) == len(names)


def test_a_prepared_copy_keeps_groups_that_only_its_training_split_has(recordings, tmp_path):
    cameras = sorted(recordings.glob("*/camera ?"))
    for camera in cameras[:2] + cameras[-2:]:
        shutil.copytree(camera, tmp_path / "data/train" / camera.relative_to(recordings))
    for split, camera in zip(SPLITS, cameras[2:5], strict=True):
        (tmp_path / "data" / split / "a").mkdir(parents=True, exist_ok=True)
        shutil.copy(camera / "0.mp4", tmp_path / "data" / split / "a/lone.mp4")
    keys = ["DATA.PATH_TO_DATA_DIR", tmp_path / "data", "OUTPUT_DIR", tmp_path / "run"]
    slowvid("prepare", "--cfg", PIXELS, "--out", tmp_path / "copy", "--workers", 1, *keys)
    rows = all_videos(config(tmp_path / "copy", tmp_path / "folds")).rows
    assert sorted(Counter(row.group for row in rows).values()) == [1, 1, 1, 4, 4, 4, 4]

import io
import os
import pickle
import tarfile
import tracemalloc

import numpy as np
import pytest
import torch
from scipy import sparse
from slowvid.projects.action4d.data.classes import RELEASED
from slowvid.projects.action4d.data.lists import read_window_list
from slowvid.projects.action4d.data.volumes import pack, parse_volume, unpack

from slowvid.config import load_config
from slowvid.datasets import SampleKey, build_dataset
from slowvid.datasets.identity.content import find_known, identify_many, known_hashes
from slowvid.utils.errors import DecodeError, UserError
from tests.projects.action4d.support import (
    GRID,
    NO_AUGMENTATION,
    RECIPE,
    dataset,
    members,
    small_options,
    sparse_npz,
    volumes,
    write_folder,
    write_tar,
)


def window(data, index):
    return unpack(data[SampleKey(index)]["volumes"], GRID[2]).numpy()


def npz(**arrays):
    content = io.BytesIO()
    np.savez(content, **arrays)
    return content.getvalue()


def test_the_released_list_parses(shared):
    windows = read_window_list(str(shared / "data/annotations/action4d/val.lst"), 17)
    assert len(windows) == 4045
    assert windows.file_name(windows.keys[0]) == "data_shell_30_25_10/01/0/000220.npz"
    assert [windows.file_name(key).split("/")[2] for key in windows.keys] == list(
        map(str, windows.labels)
    )


@pytest.mark.parametrize(
    "text",
    [
        "a/0 8 0\nb/3 9 3",
        "\ufeff# note\r\n./a/0/\t8\t0\r\n\r\nb\\3\t9\t3 \r\n",
        'label,directory,first frame\n0,"a/0",8.0\n3,b/3,000009\n',
    ],
)
def test_lists_are_read_however_they_were_saved(tmp_path, text):
    (tmp_path / "list").write_text(text, newline="")
    windows = read_window_list(str(tmp_path / "list"), 17)
    assert list(map(windows.file_name, windows.keys)) == ["a/0/000008.npz", "b/3/000009.npz"]
    assert windows.labels.tolist() == [0, 3]


def test_bad_lines_are_named_together(tmp_path):
    (tmp_path / "list").write_text("a 1 0\na 2\n\na x 0\na -1 0\na 1 17\na 1 0 0\n")
    with pytest.raises(UserError) as error:
        read_window_list(str(tmp_path / "list"), 17)
    assert [n for n in range(1, 8) if f"line {n}:" in str(error.value)] == [2, 4, 5, 6, 7]
    (tmp_path / "list").write_text("\n")
    with pytest.raises(UserError, match="lists no windows"):
        read_window_list(str(tmp_path / "list"), 17)


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_matrix, sparse.coo_array])
@pytest.mark.parametrize("shape", [(1, -1), (-1, GRID[2]), (22, 10)])
def test_a_sparse_matrix_of_any_shape_is_read_in_c_order(kind, shape):
    values = np.random.default_rng(0).choice([0, 0, -1, 0.25, 3], GRID)
    assert np.array_equal(parse_volume(sparse_npz(values, kind, shape), GRID, ""), values > 0)


def test_bad_frames_are_named_and_run_no_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    wild = npz(format="csr", shape=[1, 220], data=[1.0], indices=[10**8], indptr=[0, 1])
    with_code = npz(data=np.array([MakesAFolder()]))
    for content in (b"", sparse_npz(volumes(1))[:200], npz(other=volumes(1)), wild, with_code):
        with pytest.raises(DecodeError, match="NAME is damaged"):
            parse_volume(content, GRID, "NAME")
    assert not (tmp_path / "made").exists()
    with pytest.raises(DecodeError, match=r"\[11, 4, 5\], but ACTION4D.GRID"):
        parse_volume(npz(data=volumes(1)[0].T), GRID, "NAME")


def test_volumes_travel_as_bits():
    frames = np.random.default_rng(0).random((2, 61, 61, 85)) < 0.5
    packed = torch.from_numpy(pack(frames))
    assert packed.nbytes == 2 * 61 * 61 * 11
    assert np.array_equal(unpack(packed, 85), frames)


@pytest.mark.parametrize("cache", [0, 4])
@pytest.mark.parametrize("layout", ["tar", "dotted tar", "folder"])
def test_windows_are_their_frames_and_validation_is_not_augmented(tmp_path, layout, cache):
    first, second = volumes(6), volumes(4, seed=1)
    files = {**members(second, "b/3", 999_998), **members(first), "a/0/._000001.npz": b""}
    if layout == "folder":
        write_folder(tmp_path, files)
    else:
        dot = "./" * (layout == "dotted tar")
        write_tar(tmp_path / "val.tar", {dot + name: it for name, it in files.items()})
    (tmp_path / "val.lst").write_text("a/0 4 0\nb/3 999999 3\na/0 2 0\n")
    data = pickle.loads(pickle.dumps(dataset(tmp_path, "val", "ACTION4D.DATA.CACHE_FRAMES", cache)))
    for index, expected in [*enumerate([first[3:], second[1:], first[1:4]])] * 2:
        assert np.array_equal(window(data, index), expected)
    assert (data[SampleKey(1)]["label"], data.name(1)) == (3, "b/3/999999")
    assert len(data._cache) == cache


def test_archives_may_reuse_names_and_training_is_augmented(tmp_path):
    for seed, split in enumerate(("train", "val")):
        write_tar(tmp_path / f"{split}.tar", members(volumes(3, seed)))
        (tmp_path / f"{split}.lst").write_text("a/0 1 0\n")
    for seed, split in enumerate(("train", "val")):
        data = dataset(tmp_path, split, *NO_AUGMENTATION, "ACTION4D.DATA.CACHE_FRAMES", 9)
        assert np.array_equal(window(data, 0), volumes(3, seed))
    np.random.seed(0)
    assert not np.array_equal(window(dataset(tmp_path, "train"), 0), volumes(3))


def test_links_in_an_archive_are_followed(tmp_path):
    frames = volumes(2)
    write_folder(tmp_path / "in", members(frames, "a", 8))
    os.link(tmp_path / "in/a/000008.npz", tmp_path / "in/a/000010.npz")
    os.symlink("000009.npz", tmp_path / "in/a/000011.npz")
    with tarfile.open(tmp_path / "all.tar", "w") as archive:
        archive.add(tmp_path / "in", ".")
    (tmp_path / "val.lst").write_text("a 9 0\n")
    data = dataset(tmp_path, "val", "ACTION4D.DATA.VAL_PATH", "all.tar")
    assert np.array_equal(window(data, 0), frames[[1, 0, 1]])


@pytest.mark.parametrize("in_tar", [True, False])
def test_missing_frames_are_named_at_the_start(tmp_path, in_tar):
    files = members(volumes(8))
    del files["a/0/000004.npz"]
    write_tar(tmp_path / "val.tar", files) if in_tar else write_folder(tmp_path, files)
    (tmp_path / "val.lst").write_text("a/0 1 0\na/0 2 0\na/0 5 0\na/0 7 0\n")
    with pytest.raises(UserError) as error:
        dataset(tmp_path, "val")
    named = [line.split(", ")[1].split(" is ")[0] for line in str(error.value).splitlines()[:-1]]
    assert named == ["line 2: a/0/000004.npz", "line 4: a/0/000009.npz"]


def test_what_is_wrong_with_an_archive_is_explained(tmp_path):
    def refused(message, *overrides):
        with pytest.raises(UserError, match=message):
            dataset(tmp_path, "val", *overrides)

    archive, files = tmp_path / "val.tar", members(volumes(3))
    refused("val.lst. Set DATA.PATH_TO_DATA_DIR or DATA.VAL_LIST")
    (tmp_path / "val.lst").write_text("a/0 1 0\n")
    write_tar(archive, files, "w:gz")
    refused("compressed.*gunzip")
    write_tar(archive, members(volumes(3), "top/a/0"))
    refused("none of the listed frames, but has top/a/0/000001.npz")
    write_tar(archive, files)
    refused("ACTION4D.GRID", "ACTION4D.GRID", [61, 61, 85])
    os.truncate(archive, 700)
    refused("cut short")
    write_tar(archive, {**files, "a/0/000001.npz": b"junk"})
    data = dataset(tmp_path, "val")
    with pytest.raises(DecodeError, match=r"a/0/000001.npz in .*val.tar is damaged"):
        window(data, 0)


def test_memory_stays_flat_when_the_archive_grows_tenfold(tmp_path):
    cfg, content, peaks = load_config(RECIPE, small_options(tmp_path)), sparse_npz(volumes(1)), {}
    for count in (90, 90, 900):  # The first round pays for imports.
        write_tar(tmp_path / "val.tar", {f"a/{n:06}.npz": content for n in range(count)})
        (tmp_path / "val.lst").write_text("".join(f"a {n} 0\n" for n in range(count - 2)))
        tracemalloc.start()
        data = build_dataset(cfg, "val")
        window(data, len(data) - 1)
        peaks[count] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    # Less than a tar header for each frame added, let alone the frame.
    assert peaks[900] - peaks[90] < 200 * (900 - 90)


def test_a_window_is_known_by_its_content_and_not_by_its_name(tmp_path):
    write_tar(tmp_path / "train.tar", members(volumes(4)))
    write_folder(tmp_path, members(volumes(3, seed=1)) | members(volumes(4), "b"))
    (tmp_path / "train.lst").write_text("a/0 1 0\na/0 1 2\na/0 2 0\n")
    (tmp_path / "val.lst").write_text("a/0 1 0\nb 2 0\n")
    train, val = dataset(tmp_path, "train"), dataset(tmp_path, "val")
    trained = known_hashes(identify_many(train.media, range(3)))
    assert find_known(identify_many(val.media, range(2)), trained).tolist() == [1]
    assert train.row(0) != train.row(1)


def test_the_released_classes_in_another_order_are_refused(tmp_path):
    with pytest.raises(UserError, match="in another order"):
        dataset(tmp_path, "train", "MODEL.CLASS_NAMES", sorted(RELEASED))

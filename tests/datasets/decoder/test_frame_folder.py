import numpy as np
import pytest
from PIL import Image

from slowvid.datasets import DecodeError, iter_frames, read_frames
from slowvid.datasets.decoder import open_video
from tests.datasets.videos import moving_frames, numbered_frames, numbers_of


def test_natural_order_without_stray_files(tmp_path):
    for number, pixels in enumerate(numbered_frames(12)):
        Image.fromarray(pixels).save(tmp_path / f"img_{number}.{'JPG' if number % 2 else 'png'}")
    for name in ("._img_1.png", "Thumbs.db", "labels.txt"):
        (tmp_path / name).write_text("no image")
    assert numbers_of(read_frames(tmp_path, [10, 2, 99])) == [10, 2, 11]
    assert numbers_of(np.stack(list(iter_frames(tmp_path)))) == list(range(12))
    assert open_video(tmp_path).timing() == (12, None, None)
    assert open_video(tmp_path, short_side=8).read([3]).shape == (1, 8, 12, 3)


def test_any_image_becomes_upright_rgb_of_the_first_size(tmp_path):
    [picture] = moving_frames(1)
    Image.fromarray(picture).convert("RGBA").save(tmp_path / "0.png")
    Image.fromarray(picture[..., 0].astype(np.uint16) * 257).save(tmp_path / "1.png")
    exif = Image.Exif()
    exif[0x0112] = 6  # To be shown turned clockwise.
    Image.fromarray(np.rot90(picture)).save(tmp_path / "2.png", exif=exif)
    Image.new("L", (8, 6), 77).save(tmp_path / "3.png")
    expected = [picture, picture[..., [0, 0, 0]], picture, np.full_like(picture, 77)]
    assert np.array_equal(read_frames(tmp_path, range(4)), expected)


def test_bad_folders_are_named(tmp_path):
    with pytest.raises(DecodeError, match="no images"):
        read_frames(tmp_path, [0])
    Image.fromarray(moving_frames(1)[0]).save(tmp_path / "0.jpg")
    (tmp_path / "1.jpg").write_bytes((tmp_path / "0.jpg").read_bytes()[:900])
    with pytest.raises(DecodeError, match=r"1\.jpg: not a readable image"):
        read_frames(tmp_path, [1])


def named(folder, names):
    for name, pixels in zip(names.split(), numbered_frames(99), strict=False):
        Image.fromarray(pixels).save(folder / (name if name.endswith("png") else f"{name}.jpg"))
    return folder


@pytest.mark.parametrize(
    ("names", "count"),
    [
        ("img_1 img_2 img_10 flow_x_1 flow_x_2 flow_y_1 flow_y_2", 3),
        ("img_00000 img_00001 x_00000 y_00000", 2),
        ("0001 0002 cover thumbnail.png", 2),
        ("v7_cam2_9 v7_cam2_10 v7_cam2_30", 3),
        ("1_walk 2_walk 3_run", 3),
        ("f9_0.300s f10_0.333s", 2),
        ("1305031102.175 1305031102.25 1305031102.3 1305031103.0", 4),
        ("cam_2024-01-31_12-00-59 cam_2024-01-31_12-01-00 cam_2024-01-31_12-01-01", 3),
        ("20240131_120059_00 20240131_120059_01 20240131_120100_00", 3),
        ("a b c", 3),
        ("only_1", 1),
    ],
)
def test_one_series_is_found_and_ordered(tmp_path, names, count):
    assert numbers_of(np.stack(list(iter_frames(named(tmp_path, names))))) == list(range(count))


@pytest.mark.parametrize(
    "names",
    [
        "left_1 left_2 right_1 right_2",
        "1_left 1_right 2_left 2_right",
        "cam1_1 cam1_2 cam2_3 cam2_4",
        "1_0 1_1 2_0 2_1",
        "1 2 1_mask 2_mask",
        "1 2 mask1 mask2",
        "1 2 1.png 2.png",
        "flow_x_1 flow_x_2 flow_y_1 flow_y_2",
        "12-00-01_cam1 12-00-01_cam2 12-00-02_cam1 12-00-02_cam2",
        "cam1_0.5 cam1_1.0 cam2_0.5 cam2_1.0",
    ],
)
def test_several_series_are_never_mixed(tmp_path, names):
    with pytest.raises(DecodeError, match=r"not one numbered series|one frame twice"):
        open_video(named(tmp_path, names)).timing()

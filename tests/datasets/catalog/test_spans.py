import hashlib

import pytest

from slowvid.datasets import Catalog
from slowvid.utils.errors import UserError


@pytest.fixture
def data(data):
    data.touch("a.mp4", "b.mp4")
    return data.train_only()


def spans(catalog):
    return [catalog.span(index) for index in range(len(catalog))]


@pytest.mark.parametrize(
    "content",
    [
        "path,start,end,label\na.mp4,1.5,83,x\na.mp4,3723.1,end,y\nb.mp4,,,x\n",
        "label;Start (s);End (s);file\nx;1,500;83;a.mp4\ny;3723,1;END;a.mp4\nx;0;end;b.mp4\n",
        "video_id,label,start_time,end_time\na,x,0:01.5,1:23\na,y,1:02:03.1,end\nb,x\n",
        "path\tstart\tstart_timestamp\tstop_timestamp\tstop_frame\tlabel\n"
        "a.mp4\t45\t00:00:01,500\t00:01:23.00\t9\tx\na.mp4\t7\t01:02:03.10\tend\t9\ty\nb.mp4\t\t\t\t\tx\n",
        "youtube_id,start,end,label\na,1.5,83,x\na,3723.1,end,y\nb,,,x\n",
    ],
)
def test_times_as_people_write_them(data, content, caplog):
    data.write("train.csv", content)
    assert spans(data.load()) == [(1.5, 83), (3723.1, None), None]
    names = ["a.mp4 [1.5 s to 83 s]", "a.mp4 [3723.1 s to the end]", "b.mp4"]
    assert data.rows() == list(zip(names, [0, 1, 0], strict=True))
    assert not caplog.messages


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("path,start,end\na.mp4,2,2\n", "line 2: the span from 2 to 2 is empty"),
        ("path,start,end\na.mp4,-1,2\n", "line 2: '-1' is not a time"),
        ("path,start,end\na.mp4,0,nan\n", "line 2: 'nan' is not a time"),
        ("path,start,end\na.mp4,0,1:75\n", "line 2: '1:75' is not a time"),
        ("path,start,end\na.mp4,0,0:00:61:12\n", "is not a time"),
        ('path,start,end\na.mp4,0,"1,234"\n', "decimals or thousands"),
        ("path,start,end\na.mp4,1,\n", "line 2: '' is not a time"),
        ("path,start,end\na.mp4,0,5,1,5\n", "line 2: the row has more cells"),
        ("path,start,duration\na.mp4,0,2\n", "line 1: cannot tell the part of a video from start"),
        ("path,start_frame,end_frame\na.mp4,0,2.5\n", "'2.5' is not a frame number"),
        ("path,start_frame,endMs\na.mp4,0,2\n", "from start_frame and endms"),
        ("path,start_idx,end_idx\na.mp4,0,2\n", "from start_idx and end_idx"),
    ],
)
def test_times_that_cannot_be_read_are_refused_even_without_labels(data, content, expected):
    data.write("train.csv", content)
    assert expected in data.error(labelled=False)


def test_missing_videos_take_their_spans_with_them(data):
    data.write("train.csv", "path,start,end,label\ngone.mp4,0,1,x\na.mp4,1,2,y\nb.mp4,2,3,x\n")
    assert spans(data.load("train", "DATA.SKIP_MISSING", True)) == [(1, 2), (2, 3)]


def test_only_spans_change_the_fingerprint():
    def fingerprint(spans):
        return Catalog(["a", "b"], [0, 1], ["x", "y"], "", spans=spans).fingerprint()

    stored = hashlib.sha256(b"\0a\0b\0" + bytes(8) + b"\1" + bytes(7)).hexdigest()
    assert fingerprint(None) == fingerprint([None, (0, None)]) == stored
    assert len({stored, fingerprint([None, (0, 1)]), fingerprint([None, (0, 2)])}) == 3
    for bad in ([(0, 1)], [None, (2, 1)], [None, (-1, 1)], [None, (float("nan"), 1)]):
        with pytest.raises(UserError, match="A span is a start"):
            fingerprint(bad)

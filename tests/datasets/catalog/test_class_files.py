import pytest


@pytest.fixture
def data(data):
    data.touch("a.mp4", "b.mp4", "c.mp4")
    data.write("train.csv", "a.mp4 0\nb.mp4 1\n")
    return data.train_only()


def names_of_rows(data, *overrides):
    catalog = data.load("train", *overrides)
    return [catalog.class_names[label] for label in catalog.labels]


@pytest.mark.parametrize(
    "content",
    [
        '{\n  "walk": 1,\n  "run": 0\n}\n',
        '{"walk": "1", "run": "0"}',
        '{"1": "walk", "0": "run"}',
        '["run", "walk"]',
        "walk 1\nrun 0\n",
        "run 0\nwalk 1\n",
        "0 run\n1 walk\n",
        "walk,1E+00\nrun,0.0\n",
        "1\twalk\n0\trun\n",
        "# My classes\nrun\nwalk\n",
        "id name\n0 run\n1 walk\n",
        ",0\n0,run\n1,walk\n",
        "Actions\n\nname;notes;id\nwalk;slow;1\nrun;;0\n",
    ],
)
def test_forms(data, content):
    data.write("classes.txt", content)
    assert data.load().class_names == ["run", "walk"]
    if content[0] in "{[":
        data.write("names.json", content)
        assert data.load("train", "DATA.CLASS_FILE", "names.json").class_names == ["run", "walk"]


@pytest.mark.parametrize(
    "content",
    [
        "class\nlunch\nrecess\n",
        "#dance\ncook\nrun\n",
        "category\nwalk\nrun\n",
        "2 people\n1 person\n0 people here\n",
    ],
)
def test_two_readings_that_fit_the_labels_are_refused(data, content):
    data.write("classes.txt", content)
    assert "classes.txt can be read in two ways" in data.error()
    lines = content.splitlines()
    assert names_of_rows(data, "MODEL.CLASS_NAMES", lines) == lines[:2]
    data.write("train.csv", f'a.mp4,"{lines[0]}"\nb.mp4,{lines[2]}\n')
    assert data.load().class_names == lines


def test_labels_or_a_count_settle_a_heading(data):
    data.write("classes.txt", "class\nlunch\nrecess\n")
    assert names_of_rows(data, "MODEL.NUM_CLASSES", 2) == ["lunch", "recess"]
    data.write("train.csv", "a.mp4 0\nb.mp4 2\n")
    data.write("val.csv", "c.mp4 1\n")
    assert data.load().class_names == data.load("val").class_names == ["class", "lunch", "recess"]


@pytest.mark.parametrize("content", ["level 1\nlevel 0\n", "route 66\napollo 11\n", "#a\n#b\n"])
def test_names_that_are_kept_whole(data, content):
    data.write("classes.txt", content)
    assert names_of_rows(data) == content.splitlines()


def test_a_repeated_name_keeps_every_class_in_its_place(data):
    data.write("classes.txt", "leap\nturn\nleap\nfall\n")
    data.write("train.csv", "a.mp4 2\nb.mp4 3\nc.mp4 0\n")
    assert names_of_rows(data) == ["leap (2)", "fall", "leap (0)"]
    data.write("train.csv", "a.mp4 leap\nb.mp4 fall\n")
    assert "has label 'leap', which is not a class" in data.error()


@pytest.mark.parametrize("content", ['{"run": [0]}', "{}", '{"run": 0, "walk": 0}', "{"])
def test_other_json_is_refused(data, content):
    data.write("classes.txt", content)
    assert "classes.txt" in data.error()


def test_numbers_mean_the_files_names_whatever_the_models_order(data):
    data.write("classes.txt", "run\nwalk\n")
    assert data.rows("train", "MODEL.CLASS_NAMES", ["walk", "sit", "run"]) == [
        ("a.mp4", 2),
        ("b.mp4", 0),
    ]
    assert data.load("train", "MODEL.CLASS_NAMES", [0, 1]).class_names == ["run", "walk"]
    message = data.error("train", "MODEL.CLASS_NAMES", ["walk", "jog"])
    assert "classes.txt names run, which are not among" in message


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1252", ["café", "fête"]),
        ("gbk", ["打架", "跑步"]),
        ("shift_jis", ["走る", "歩く"]),
        ("cp1251", ["драка", "прыжок"]),
        ("euc_kr", ["싸움", "달리기"]),
        ("utf-16", ["драка", "打架"]),
        ("utf-8", ["GIF89a", "é"]),
    ],
)
def test_encodings(data, encoding, names, caplog):
    data.write("classes.txt", "\n".join(names).encode(encoding))
    assert data.load().class_names == names
    assert ("Save it as UTF-8" in caplog.text) == (not encoding.startswith("utf"))


@pytest.mark.parametrize(
    ("encoding", "name"), [("utf-8", "é"), ("cp1252", "fête"), ("gbk", "打架")]
)
def test_text_far_into_a_file_counts(data, encoding, name):
    data.write("train.csv", ("a.mp4,a\n" * 30_000 + f"b.mp4,{name}\n").encode(encoding))
    assert data.load().class_names == ["a", name]

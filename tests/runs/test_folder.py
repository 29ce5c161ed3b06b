import json

import pytest

from slowvid.runs.folder import RunFolder, UnreadableTable
from slowvid.utils.files import write_csv


def test_only_whole_records_of_the_asked_kinds_are_returned(tmp_path):
    folder = RunFolder(str(tmp_path))
    assert folder.records("val_epoch") == []
    val, test = {"_type": "val_epoch", "step": 1}, {"_type": "test_final", "step": 2}
    lines = [json.dumps(val), "", "[1]", '{"loss": 1}', json.dumps(test), '{"_type": "val_ep']
    (tmp_path / "metrics.jsonl").write_text("\n".join(lines))
    assert folder.records("val_epoch") == [val]
    assert folder.records("test_final", "val_epoch") == [val, test]
    assert [line.number for line in folder.log_lines() if not line.record] == [3, 4, 6]
    assert [line.number for line in folder.log_lines() if line.is_from_another_program] == [4]


def test_a_table_is_read_as_it_was_written(tmp_path):
    names = [" 雨, 1.mp4", 'a "b"\r\nc.mp4', "caf\udce9.mp4", "x" * 200_000]
    write_csv(str(tmp_path / "test_predictions_a.csv"), ["video", "n"], [[n, 1] for n in names])
    table = RunFolder(str(tmp_path)).predictions("a")
    assert table.columns == ["video", "n"]
    assert [row for _, row in table.rows()] == [{"video": name, "n": "1"} for name in names]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "There is no test_predictions.csv"),
        ("", "no column named video"),
        ("video;label\na.mp4;1\n", "no column named video"),
        ("video,label\na.mp4,1\n\nb.mp4\n", "line 4: expected 2 cells, but found 1"),
    ],
)
def test_a_damaged_table_is_named_without_its_folder(tmp_path, text, message):
    if text is not None:
        (tmp_path / "test_predictions.csv").write_text(text)
    with pytest.raises(UnreadableTable, match=message) as error:
        list(RunFolder(str(tmp_path)).predictions().rows())
    assert str(tmp_path) not in str(error.value)

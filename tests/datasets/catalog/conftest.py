import pytest

from slowvid.datasets.catalog import load_catalog
from slowvid.utils.errors import UserError
from tests.support import make_config


class Data:
    """A data folder to fill and to load. The catalog never opens videos, so they are empty."""

    def __init__(self, folder, output_dir):
        self.folder, self.output_dir = folder, output_dir
        self.options = []
        folder.mkdir(parents=True)

    def touch(self, *names):
        for name in names:
            self.write(name, "")

    def train_only(self):
        """A training list alone is then not divided."""
        self.options = ["TRAIN.EVAL_PERIOD", 0, "TEST.ENABLE", False]
        return self

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def load(self, split="train", *overrides, labelled=True):
        paths = ["DATA.PATH_TO_DATA_DIR", self.folder, "OUTPUT_DIR", self.output_dir]
        return load_catalog(make_config(*paths, *self.options, *overrides), split, labelled)

    def rows(self, *args, **options):
        catalog = self.load(*args, **options)
        return [(catalog.name(i), catalog.label(i)) for i in range(len(catalog))]

    def error(self, *args, **options):
        with pytest.raises(UserError) as caught:
            self.load(*args, **options)
        return str(caught.value)


@pytest.fixture
def data(tmp_path):
    return Data(tmp_path / "data", tmp_path / "out")


@pytest.fixture
def other_machine(tmp_path):
    return Data(tmp_path / "mount" / "copy", tmp_path / "other_out")

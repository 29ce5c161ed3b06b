from tests.models.pretrained.fixtures import data, tiny, video  # noqa: F401

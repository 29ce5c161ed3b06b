from tests.models.pretrained.fixtures import data, tiny  # noqa: F401

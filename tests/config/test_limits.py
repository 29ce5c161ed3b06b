"""YAML that would grow without bound is refused, wherever it is read."""

import pytest

from slowvid.config import dump_config, load_config
from slowvid.config.loading import stored_config
from slowvid.config.sources import MAX_BASES
from slowvid.utils.errors import UserError
from tests.support import make_config


def levels(form, each):
    lines = ["A0: &a0 {x: 1}"]
    for n in range(1, 12):
        aliases = ", ".join(each.format(k=k, alias=f"*a{n - 1}") for k in range(10))
        lines.append(f"A{n}: &a{n} {form % aliases}")
    return "\n".join(lines)


REPEAT, DEEP = "aliases repeat more than 100,000", "nested more than 32 deep"
TOO_MUCH = {
    "lists": (levels("[%s]", "{alias}"), REPEAT),
    "mappings": (levels("{%s}", "k{k}: {alias}"), REPEAT),
    "merges": (levels("{<<: [%s]}", "{alias}"), REPEAT),
    "text": (f"A: &a {'x' * 2000}\nB: [{'*a, ' * 2000}]", REPEAT),
    "circle": ("A: &a [*a]", DEEP),
    "brackets": (f"A: {'[' * 5000}{']' * 5000}", DEEP),
    "key": (f"? {'A' * 2000}\n: {{B: 1}}", "an option name is longer"),
}


@pytest.mark.parametrize("name", TOO_MUCH)
def test_a_file_or_a_checkpoints_config_is_refused_with_its_limit(tmp_path, name):
    text, limit = TOO_MUCH[name]
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(UserError, match=rf"a\.yaml, line \d+: .*{limit}"):
        load_config(tmp_path / "a.yaml")
    with pytest.raises(UserError, match=rf"a\.pyth, line \d+: .*{limit}"):
        stored_config(text, "a.pyth")


def test_an_override_is_not_expanded_either():
    with pytest.raises(UserError, match="TOP_K"):
        make_config("TOP_K", "[{" + TOO_MUCH["lists"][0].replace("\n", ", ") + "}]")


@pytest.mark.parametrize("value", ["!!int [1]", "!!bool {}", "!!float ''", "1:" * 200 + "1.0"])
def test_a_value_that_cannot_be_built_is_a_message(value):
    with pytest.raises(UserError, match="not valid YAML"):
        stored_config(f"RNG_SEED: {value}", "a.pyth")


def test_ordinary_anchors_and_long_lists_load(tmp_path):
    names = [f"class number {n}" for n in range(7000)]
    sets = "SETS:\n  a: &a {DATA: {PATH_PREFIX: here}}\n  b: {<<: *a}\n"
    (tmp_path / "a.yaml").write_text(f"{sets}MODEL: {{NUM_CLASSES: 7000, CLASS_NAMES: {names}}}")
    cfg = stored_config(dump_config(load_config(tmp_path / "a.yaml")), "a.pyth")
    assert cfg.SETS.b.DATA.PATH_PREFIX == "here" and names == cfg.MODEL.CLASS_NAMES


def test_bases_count_as_often_as_they_are_named(tmp_path):
    for n in range(25):
        (tmp_path / f"{n}.yaml").write_text(f"_BASE_: [{n + 1}.yaml, {n + 1}.yaml]")
    (tmp_path / "25.yaml").write_text("RNG_SEED: 7")
    with pytest.raises(UserError, match=rf"/0\.yaml draws on more than {MAX_BASES} _BASE_"):
        load_config(tmp_path / "0.yaml")
    (tmp_path / "most.yaml").write_text(f"_BASE_: {['25.yaml'] * MAX_BASES}")
    assert load_config(tmp_path / "most.yaml").RNG_SEED == 7

"""What can be checked of every page without data."""

import importlib
import re
import runpy

import pytest

from slowvid.cli.arguments import config_parser, parse_args
from slowvid.config import load_config
from slowvid.config.schema import flatten
from tests.docs.pages import PAGES, blocks, slowvid_commands
from tests.support import ROOT, make_config

by_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@by_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (file, anchor)


@by_page
def test_the_scripts_and_configs_that_it_names_exist(page):
    named = re.findall(
        r"(?<![\w/])(?:benchmarks|tools|tests|configs|projects)/[\w/]+\.(?:py|yaml)",
        page.read_text(),
    )
    assert [
        path for path in named if not ((ROOT / path).exists() or (page.parent / path).exists())
    ] == []


def test_every_run_of_a_shipped_config_loads():
    scripts = [text for page in PAGES for language, text in blocks(page) if language == "sh"]
    runs = [
        w
        for text in scripts
        for w in slowvid_commands(text)
        if re.match("run --cfg \\w+/", " ".join(w))
    ]
    assert len(runs) > 15
    for words in runs:
        args = parse_args(config_parser("run", None), words[1:])
        load_config(args.cfg, args.overrides)


def test_every_example_of_yaml_loads(tmp_path):
    for page in (page for page in PAGES if page.parent.name == "docs"):
        for language, text in blocks(page):
            # Those that name code are run in test_examples.py.
            if language == "yaml" and ".py" not in text.replace(".pyth", ""):
                (tmp_path / f"{page.stem}.yaml").write_text(text)
                assert load_config(tmp_path / f"{page.stem}.yaml") != make_config("NUM_GPUS", 1)


def test_the_page_of_keys_is_current_and_whole():
    page = (ROOT / "docs/config_keys.md").read_text()
    assert page == runpy.run_path(str(ROOT / "tools/config_keys.py"))["page"](), "Run `make docs`."
    assert [key for key, _ in flatten(make_config()) if f"`{key}`" not in page] == []
    assert "|  |\n" not in page, "A key has no comment."


def test_the_api_reference_has_every_exported_name():
    reference = runpy.run_path(str(ROOT / "tools/api_reference.py"))["reference"]()
    sections = dict(re.findall(r"^## (\S+)\n(.*?)^```$", reference, re.DOTALL | re.MULTILINE))
    assert {"slowvid.meters", "slowvid.utils.distributed", "slowvid.projects.vsr"} <= set(sections)
    for module, section in sections.items():
        listed = re.findall(r"^\.\. (?:autoclass|autofunction|py:data):: (\w+)", section, re.M)
        assert listed == importlib.import_module(module).__all__

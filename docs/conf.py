"""The Sphinx configuration of the manual's site, which `make docs` builds."""

import runpy
from pathlib import Path
from typing import Any

import slowvid

project = "slowvid"
release = slowvid.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

# The source folder is the repository's root, so that a link works in the site and in a checkout.
root_doc = "index"
include_patterns = ["*.md", "docs/*.md", "projects/*/README.md"]
myst_heading_anchors = 4
# Pygments has no lexer for CSV, and some names are exported by two modules.
suppress_warnings = ["misc.highlighting_failure", "ref.python"]

# Docstrings mark code with single backticks, as Markdown does.
default_role = "code"
napoleon_use_ivar = True
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"slowvid {release}"
html_show_copyright = False
html_copy_source = False


def _append_api_reference(app: Any, page_name: str, source: list[str]) -> None:
    if page_name == "docs/api":
        generator = runpy.run_path(str(Path(__file__).parents[1] / "tools/api_reference.py"))
        source[0] += generator["reference"]()


def setup(app: Any) -> None:
    app.connect("source-read", _append_api_reference)

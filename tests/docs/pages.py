"""The manual's pages, and the code in them."""

import itertools
import re
import shlex

from tests.support import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("projects/*/README.md")])


def blocks(page):
    """Return (language, text) for each block of code."""
    return re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)


def example(page, name):
    """The block of a page in docs/ whose first line is a comment with this file name."""
    return next(text for _, text in blocks(ROOT / "docs" / page) if text.startswith(f"# {name}\n"))


def _unrolled(loop):
    name, values, body = loop.groups()
    return "".join(body.replace(f"${name}", value) for value in values.split())


def slowvid_commands(script):
    """Yield the arguments of each call of `slowvid`, under either of its names."""
    script = re.sub(r"for (\w+) in (.*?); do\n(.*?)^done$", _unrolled, script, flags=re.S | re.M)
    for line in script.replace("\\\n", " ").splitlines():
        line = line.replace("python tools/run_net.py", "slowvid run")
        words = list(
            itertools.dropwhile(lambda w: w != "slowvid", shlex.split(line, comments=True))
        )
        if words:
            yield words[1:]

"""Making up a run's files, and reading what headless Chromium makes of a page."""

import json
import os
import re
import shutil
import subprocess
from html import unescape

import pytest

from slowvid.results.runs import read_runs
from slowvid.utils.files import write_csv

# A page of our own loads the report in a frame, plays its clips, and reads it. Chromium prints that
# page once it has loaded, and an unclosed document in a second frame holds that up until the end.
_PROBE = """<!doctype html><iframe id="hold"></iframe><pre id="facts"></pre><script>
const hold = document.getElementById("hold").contentDocument;
hold.open();
const plays = video => new Promise(resolve => {
  video.ontimeupdate = () => video.currentTime > 0 && resolve(video.videoWidth > 0);
  video.onerror = () => resolve(false);
  video.autoplay = false;
  video.play().catch(() => resolve(false));
});
async function read(frame) {
  const page = frame.contentDocument;
  const all = (selector, from = page) => [...from.querySelectorAll(selector)];
  const text = element => element.innerText.trim();
  const cells = table => [...table.rows].map(row => [...row.cells].map(text));
  const overflow = () => page.documentElement.scrollWidth - page.documentElement.clientWidth;
  all("details").forEach(details => details.open = true);
  const facts = {
    played: await Promise.all(all("video").map(plays)),
    text: page.body.innerText,
    tags: [...new Set(all("*").map(element => element.localName))],
    sources: all("[src], [href]").map(element => (element.src || element.href).slice(0, 5)),
    widths: all("img").map(image => image.naturalWidth),
    charts: all(".chart figcaption").map(text),
    mistakes: all(".mistake").map(card => [text(all("code", card)[0]), all("video", card).length]),
    panels: all(".panels > section").map(panel => panel.getBoundingClientRect().toJSON()),
    ...Object.fromEntries(["#summary", "#differences", ".confusion", ".classes", ".pairs"].map(
      selector => [selector.slice(1), all(selector).map(cells)])),
    overflow: overflow(),
  };
  frame.style.width = "390px";  // A phone.
  facts.overflow += overflow();
  document.getElementById("facts").textContent = JSON.stringify(facts);
}
</script><iframe src="%s" style="width: 1280px; height: 900px"
  onload="read(this).finally(() => hold.close())"></iframe>"""
_FLAGS = (
    "--autoplay-policy=no-user-gesture-required",
    *("--headless", "--disable-gpu", "--no-first-run", "--allow-file-access-from-files"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"),
)


def fake_run(folder, header, rows, **fields):
    folder.mkdir()
    (folder / "metrics.jsonl").write_text(
        json.dumps({"_type": "test_final", "step": 1, **fields}) + "\n"
    )
    write_csv(str(folder / "test_predictions.csv"), header, rows)
    return read_runs([str(folder)])[0]


def in_chromium(page):
    browser = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if not browser:
        pytest.skip("needs Chromium")
    (probe := page.with_name("probe.html")).write_text(_PROBE % page.name)
    own = [f"--user-data-dir={page.with_name('profile')}", *["--no-sandbox"] * (os.geteuid() == 0)]
    command = [browser, *_FLAGS, *own, "--dump-dom", probe.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    return json.loads(unescape(re.search(r'<pre id="facts">(.*?)</pre>', dom, re.DOTALL)[1]))

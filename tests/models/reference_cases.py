"""The recipes that have PySlowFast's reference outputs."""

import json
from pathlib import Path

from tests.support import ROOT

FOLDER = Path(__file__).with_name("references")
RECIPES = ROOT / "configs/Kinetics"
REFERENCES = {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))}

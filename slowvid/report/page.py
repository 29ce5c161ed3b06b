"""Putting the report together, and filling the template page.html with it."""

import logging
import math
import re
from collections.abc import Sequence
from typing import Any

import jinja2

from slowvid.report import charts, class_metrics, overview, time_axis
from slowvid.report.comparison import Difference, Results, differences_over_seeds
from slowvid.report.mistakes import ClipMaker
from slowvid.report.panels import ResultPanel, build_panels
from slowvid.report.privacy import redact, redact_sentences
from slowvid.report.seeds import are_seeds_of_one_config, group_by_setting, seeds_table
from slowvid.report.tables import config_differences, format_value, results_table
from slowvid.results.runs import SavedRun, read_runs
from slowvid.results.summary import summarise_run
from slowvid.runs.files import SWEEP, folder_use
from slowvid.utils.files import atomic_write
from slowvid.utils.machine import choose_device
from slowvid.utils.outputs import set_aside

logger = logging.getLogger(__name__)

#: The panels by the name of the test set and of any head, and then by the run's position.
Panels = dict[str, dict[int, ResultPanel]]

_DEFAULT_MISTAKES = 6
_MAX_BYTES = 5_000_000
# Room for the markup around the clips, and for the notes about those that are missing.
_RESERVED_BYTES = 100_000
_MAX_DETAILED_RUNS = 4
# A command, a config option or a column in backticks, as the findings write them.
_CODE = re.compile(r"`(slowvid \w+|[A-Z][A-Z_.]+(?: \w+)?|group)`")


def write_report(
    folders: Sequence[str],
    path: str,
    mistakes: int | None = None,
    overrides: Sequence[Any] = (),
    device: str | None = None,
) -> None:
    """Write one self-contained HTML page about one or more runs.

    Args:
        folders: The output folder of each run.
        path: The file to write. A file that is there already is renamed.
        mistakes: How many mistakes of each test to show. With 0, the page names no video. The
            default is six, with as many of their clips as keep the page under 5 MB.
        overrides: `KEY VALUE` pairs for the config with which the clips are made.
        device: The device on which to run the models for those clips.
    """
    runs = read_runs(folders)
    choose_device(device)  # A wrong device is an error, and would later be only a note.
    max_bytes = _MAX_BYTES - _RESERVED_BYTES if mistakes is None else math.inf
    mistakes = _DEFAULT_MISTAKES if mistakes is None else mistakes
    panels: Panels = {}
    for run_number, run in enumerate(runs):
        for note in run.notes:
            logger.warning(f"{run.name}: {note}")
        for set_name in run.latest("test_final"):
            for title, panel in build_panels(run, set_name, mistakes).items():
                if not panel.is_empty:
                    panels.setdefault(title, {})[run_number] = panel

    settings = group_by_setting(runs)
    template, content = _template(), _content(runs, settings, panels)
    content["is_one_sweep"] = len(folders) == 1 and folder_use(folders[0]) == SWEEP

    def render(detailed_runs: Sequence[int]) -> bytes:
        page = template.render(content, detailed_runs=detailed_runs, names_videos=mistakes > 0)
        return page.lstrip().encode(errors="backslashreplace")

    detailed_runs = _detailed_runs(settings, panels)
    while len(page := render(detailed_runs)) > max_bytes and len(detailed_runs) > 1:
        detailed_runs.pop()
    clip_maker = ClipMaker(overrides, device, free_bytes=max_bytes - len(page))
    for number in detailed_runs:
        for set_name in runs[number].latest("test_final"):
            own = [by_run[number] for by_run in panels.values() if number in by_run]
            cards = [card for panel in own if panel.set_name == set_name for card in panel.mistakes]
            clip_maker.add_clips(cards, runs[number], set_name)
    page = render(detailed_runs)
    with set_aside([path]), atomic_write(path) as file:
        file.write(page)


def _content(
    runs: Sequence[SavedRun], settings: Sequence[Sequence[int]], panels: Panels
) -> dict[str, Any]:
    """Return the variables of the template."""
    summaries = [summarise_run(run) for run in runs]
    colours = charts.run_colours(settings)

    def setting_name(run_numbers: Sequence[int]) -> str:
        return overview.setting_name([runs[number] for number in run_numbers])

    return {
        "runs": runs,
        "colours": colours,
        "summaries": summaries,
        "comparisons": overview.comparison_tables(summaries, settings),
        "paired": {name: _paired_differences(runs, settings, panels[name]) for name in panels},
        "tests": panels,
        "learning": list(charts.learning_curves(runs, colours)),
        "speed": list(charts.speed_curves(runs, colours)),
        "settings": settings,
        "setting_name": setting_name,
        "setting_names": [setting_name(setting) for setting in settings],
        "over_seeds": seeds_table(runs, settings),
        "all_results": results_table(runs),
        "differences": config_differences(runs),
    }


def _detailed_runs(settings: Sequence[Sequence[int]], panels: Panels) -> list[int]:
    """Return the runs whose tests are shown in full: the first tested seed of a few settings."""
    tested = {number for by_run in panels.values() for number in by_run}
    if len(tested) > _MAX_DETAILED_RUNS or len(settings) > 1:
        tested_seeds = ([number for number in setting if number in tested] for setting in settings)
        return [seeds[0] for seeds in tested_seeds if seeds][:_MAX_DETAILED_RUNS]
    return sorted(tested)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("slowvid.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        format_value=format_value,
        redact=redact,
        redact_sentences=redact_sentences,
        split_at_code=_CODE.split,
    )
    environment.globals.update(class_metrics=class_metrics, time_axis=time_axis, overview=overview)
    return environment.get_template("page.html")


def _paired_differences(
    runs: Sequence[SavedRun], settings: Sequence[Sequence[int]], panels: dict[int, ResultPanel]
) -> list[tuple[list[int], list[int], Difference]]:
    """Compare each setting with the first. Return (its runs, the first's runs, difference) rows."""
    results: dict[int, Results] = {
        run_number: panel.comparable_results
        for run_number, panel in panels.items()
        if panel.comparable_results is not None
    }
    tested = [[number for number in setting if number in results] for setting in settings]
    tested = [run_numbers for run_numbers in tested if run_numbers]
    rows = []
    for other in tested[1:]:
        baseline = tested[0]
        # A run that repeats a seed counts as a setting of its own, but it is none.
        if any(are_seeds_of_one_config(runs[a], runs[b]) for a in baseline for b in other):
            continue
        seeds = [results[number] for number in baseline], [results[number] for number in other]
        rows += [(other, baseline, difference) for difference in differences_over_seeds(*seeds)]
    return rows

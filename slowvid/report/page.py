"""Putting the report together, and filling the template page.html with it."""

import logging
from collections.abc import Sequence
from typing import Any

import jinja2

from slowvid.report import charts, class_metrics, time_axis
from slowvid.report.comparison import Difference, Results, differences_over_seeds
from slowvid.report.panels import ResultPanel, add_mistake_images, build_panels
from slowvid.report.privacy import redact
from slowvid.report.seeds import are_seeds_of_one_config, group_by_setting, seeds_table
from slowvid.report.tables import config_differences, format_value, results_table
from slowvid.results.runs import SavedRun, read_runs
from slowvid.utils.files import atomic_write
from slowvid.utils.machine import choose_device
from slowvid.utils.outputs import set_aside

logger = logging.getLogger(__name__)


def write_report(
    folders: Sequence[str],
    path: str,
    mistakes: int,
    overrides: Sequence[Any] = (),
    device: str | None = None,
) -> None:
    """Write one self-contained HTML page about one or more runs.

    Args:
        folders: The output folder of each run.
        path: The file to write. A file that is there already is renamed.
        mistakes: How many mistakes of each test to show. With 0, the page names no video.
        overrides: `KEY VALUE` pairs for the config with which the mistakes are drawn.
        device: The device on which to run the models for those images.
    """
    runs = read_runs(folders)
    for run in runs:
        for note in run.notes:
            logger.warning(f"{run.name}: {note}")
    choose_device(device)  # A wrong device is an error, and would later be only a note.
    # By the name of the test set and of any head, and then by the run's position in `runs`.
    panels: dict[str, dict[int, ResultPanel]] = {}
    for run_number, run in enumerate(runs):
        for set_name in run.latest("test_final"):
            for title, panel in build_panels(run, set_name, mistakes).items():
                add_mistake_images(panel, run, set_name, overrides, device)
                if not panel.is_empty:
                    panels.setdefault(title, {})[run_number] = panel

    settings = group_by_setting(runs)
    page = _template().render(
        runs=runs,
        settings=settings,
        over_seeds=seeds_table(runs, settings),
        colour=charts.colour,
        summary=results_table(runs),
        differences=config_differences(runs),
        learning=list(charts.learning_curves(runs)),
        speed=list(charts.speed_curves(runs)),
        tests=panels,
        paired={name: _paired_differences(runs, settings, panels[name]) for name in panels},
    )
    with set_aside([path]), atomic_write(path) as file:
        file.write(page.lstrip().encode(errors="backslashreplace"))


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("slowvid.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(format_value=format_value, redact=redact)
    environment.globals.update(class_metrics=class_metrics, time_axis=time_axis)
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

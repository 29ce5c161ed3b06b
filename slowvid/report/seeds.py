"""Finding the runs that are seeds of one config, and averaging their scores."""

import functools
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from slowvid.config.fingerprint import VIEW_KEYS, config_values
from slowvid.config.implied_options import WITHOUT_THE_OPTION
from slowvid.config.loading import default_config
from slowvid.config.no_effect.rule import matches_any
from slowvid.config.schema import NAMED_BLOCKS, OPTIMIZER_ARGS
from slowvid.report.tables import format_value, scores_of
from slowvid.results.runs import SavedRun

# Runs that differ only in these options are the same experiment. The options say where a run is
# kept, on what it runs, and what it logs.
_OPTIONS_OF_NO_CONSEQUENCE = (
    *("RNG_SEED", "OUTPUT_DIR", "DATA.SPLIT_RUN_DIR", "DATA.SUMMARY_FILE", "PROBE.CACHE_DIR"),
    *("NUM_GPUS", "NUM_PROCS", "SHARD_ID", "INIT_METHOD", "DIST_*", "FIND_UNUSED_PARAMETERS"),
    *("*.NUM_WORKERS", "*.PREFETCH_FACTOR", "*.PIN_MEMORY", "DATA_LOADER.TIMEOUT"),
    *("COMPILE", "CHANNELS_LAST", "CUDNN_BENCHMARK", "DETERMINISTIC", "MODEL.ACT_CHECKPOINT"),
    *("LOG_*", "TENSORBOARD.*", "MLFLOW.*", "WANDB.*", "METRICS*", "TOP_K", "VAL.NUM_VISUALS"),
    *("TRAIN.CHECKPOINT_PERIOD", "TRAIN.CHECKPOINT_UNIT", "TRAIN.CHECKPOINT_MINUTES"),
    *("TRAIN.KEEP_LAST", "TRAIN.AUTO_RESUME", "TRAIN.VISUAL_*", "TRAIN.DETECT_ANOMALY"),
    *("TRAIN.ALLOW_CHANGED_CODE", "TEST.ENABLE", "TEST.BATCH_SIZE", "VAL.BATCH_SIZE"),
)
# The options in which a later test of a run may differ from the test after its training.
_OPTIONS_OF_A_TEST = (*VIEW_KEYS, "TEST.CHECKPOINT_FILE_PATH", "TEST.MAX_SAMPLES")
# A stored config has these options only if the user has set them.
_OPTIONS_WITHOUT_DEFAULTS = tuple(f"{section}.*" for section in (*NAMED_BLOCKS, OPTIMIZER_ARGS))


class MeanOverSeeds(NamedTuple):
    """A score's mean, and its sample standard deviation if there are several seeds."""

    mean: float
    std: float | None

    def __str__(self) -> str:
        numbers = (format_value(number) for number in self if number is not None)
        return " \N{PLUS-MINUS SIGN} ".join(numbers)


def means_over_seeds(scores_by_seed: Sequence[Mapping[str, float]]) -> dict[str, MeanOverSeeds]:
    """Average each score that every seed has."""
    means = {}
    for name in scores_by_seed[0] if scores_by_seed else ():
        if all(name in scores for scores in scores_by_seed):
            values = [float(scores[name]) for scores in scores_by_seed]
            std = statistics.stdev(values) if len(values) > 1 else None
            means[name] = MeanOverSeeds(statistics.fmean(values), std)
    return means


def group_by_setting(runs: Sequence[SavedRun]) -> list[list[int]]:
    """Return the positions in `runs` of each setting's runs, which differ only in their seeds."""
    groups: list[list[int]] = []
    for number, run in enumerate(runs):
        for group in groups:
            if all(are_seeds_of_one_config(run, runs[member]) for member in group):
                group.append(number)
                break
        else:
            groups.append([number])
    return groups


def are_seeds_of_one_config(first: SavedRun, second: SavedRun) -> bool:
    """Tell whether two runs were trained and tested alike, but with different seeds."""
    if first.training_settings.get("RNG_SEED") == second.training_settings.get("RNG_SEED"):
        return False
    shared_modules = first.code_hashes.keys() & second.code_hashes.keys()
    if any(first.code_hashes[name] != second.code_hashes[name] for name in shared_modules):
        return False  # The user's code was edited between the runs.
    first_options, second_options = _experiment_of(first), _experiment_of(second)
    for key in first_options.keys() | second_options.keys():
        if key in first_options and key in second_options:
            if first_options[key] != second_options[key]:
                return False
        elif _is_set(key, first_options[key] if key in first_options else second_options[key]):
            return False
    return True


def seeds_table(runs: Sequence[SavedRun], groups: Sequence[Sequence[int]]) -> dict[str, list[Any]]:
    """Return, for each row's title, a cell for each setting. Empty if no setting has two seeds."""
    if len(groups) == len(runs):
        return {}
    rows: dict[str, list[Any]] = {"seeds": []}
    columns = []
    for group in groups:
        # Scores from the middle of a run would not be those of its setting.
        finished = [runs[number] for number in group if runs[number].has_finished]
        seeds = [str(run.training_settings.get("RNG_SEED")) for run in finished]
        rows["seeds"].append(", ".join(seeds) or "none has finished")
        columns.append(means_over_seeds([scores_of(run) for run in finished]))
    for title in dict.fromkeys(title for column in columns for title in column):
        rows[title] = [column.get(title) for column in columns]
    return rows


def _experiment_of(run: SavedRun) -> dict[str, str]:
    """Return the options that decide a run's scores, apart from its seed."""
    options = run.training_settings | {
        key: value for key, value in run.settings.items() if key in _OPTIONS_OF_A_TEST
    }
    own_folder = f"{str(options.get('OUTPUT_DIR')).rstrip('/')}/"
    return {
        # A path in the run's own folder, such as that of a fold's lists, differs with the folder.
        key: str(value).removeprefix(own_folder)
        for key, value in options.items()
        if not matches_any(key, _OPTIONS_OF_NO_CONSEQUENCE)
    }


def _is_set(key: str, value: str) -> bool:
    """Tell whether an option that another run's config lacks makes this run another experiment.

    A run of an earlier release lacks the newer options, and counts as having their defaults.
    """
    return matches_any(key, _OPTIONS_WITHOUT_DEFAULTS) or value != _defaults().get(key, value)


@functools.cache
def _defaults() -> dict[str, str]:
    """Return, as text, the value of each option in a run whose stored config lacks it."""
    values = config_values(default_config()) | {"TEST.DTYPE": WITHOUT_THE_OPTION["TEST.DTYPE"]}
    return {key: str(value) for key, value in values.items()}

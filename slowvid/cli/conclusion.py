"""How the console output of a run ends: what its scores mean, and what to run next."""

import json
import os
import shlex

from slowvid.config import CfgNode
from slowvid.config.defaults.debugging import debugging_mode
from slowvid.config.tasks import task_traits
from slowvid.results.summary import summarise_run
from slowvid.runs.files import FOLD_LISTS_FOLDER, LOG_FILE, holds_checkpoints
from slowvid.utils.console import show, show_paragraph
from slowvid.utils.errors import UserError, counted

_MAX_WARNINGS_REPEATED = 3


def is_whole_experiment(cfg: CfgNode) -> bool:
    """Tell whether a job is neither a debugging run, nor one run of a cross-validation or sweep."""
    is_fold = os.path.join(cfg.OUTPUT_DIR, FOLD_LISTS_FOLDER) == cfg.DATA.PATH_TO_DATA_DIR
    return not (debugging_mode(cfg) or is_fold or cfg.DATA.SUMMARY_FILE)


def show_conclusion(cfg: CfgNode, model_folder: str) -> None:
    """Print the sentences with which the report opens, and the commands to run next.

    Args:
        cfg: The config of a finished run or cross-validation.
        model_folder: The folder that may hold its trained model, or "".
    """
    show()
    if sentences := _sentences(cfg.OUTPUT_DIR):
        for sentence in sentences:
            show_paragraph("- ", sentence)
        show()
    # These commands run a user's own code only if the command line names it.
    has_own_code = any(not str(name).startswith("slowvid.") for name in cfg.PROJECTS)
    options = ["--opts", "PROJECTS", json.dumps(cfg.PROJECTS)] if has_own_code else []
    show(f"See the results: {shlex.join(['slowvid', 'report', cfg.OUTPUT_DIR, *options])}")
    if model_folder and holds_checkpoints(model_folder) and task_traits(cfg).predicts:
        predict = ["slowvid", "predict", model_folder, "VIDEO", *options]
        show(f"Use the model:   {shlex.join(predict)}")


def _sentences(output_dir: str) -> list[str]:
    try:
        summary = summarise_run(output_dir)
    except UserError as error:  # The job itself has succeeded.
        return [f"The results could not be summarised. {error}"]
    sentences = [str(finding) for finding in summary.findings]
    # The warnings have scrolled away by now.
    sentences += [f"Warning: {warning}" for warning in summary.warnings[:_MAX_WARNINGS_REPEATED]]
    if len(summary.warnings) > _MAX_WARNINGS_REPEATED:
        sentences.append(f"{LOG_FILE} has all {len(summary.warnings)} warnings.")
    if summary.earlier_warnings:
        others = counted(len(summary.earlier_warnings), "warning")
        sentences.append(f"{LOG_FILE} has {others} from earlier jobs of this run.")
    return sentences

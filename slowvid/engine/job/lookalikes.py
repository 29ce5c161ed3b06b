"""Running a task's look-alike check after training, and finding its result for a test."""

import logging

from slowvid.checkpoint.metadata import CheckpointMetadata
from slowvid.engine.hooks.base import Run
from slowvid.runs.folder import RunFolder
from slowvid.runs.lookalikes import LOOKALIKE_CHECK, lookalike_fields, lookalike_note
from slowvid.tasks import Task
from slowvid.utils import distributed as du
from slowvid.utils.types import Record

logger = logging.getLogger(__name__)


def check_lookalikes(task: Task, run: Run, will_test: bool) -> None:
    """Log the check's record, unless this step has one already. Call this on every rank."""

    def check_once() -> Record:
        earlier = RunFolder(task.cfg.OUTPUT_DIR).records(LOOKALIKE_CHECK)
        is_done = any(record["step"] == run.step for record in earlier)
        return {} if is_done else task.lookalike_check(run.nets)

    if check := du.on_master(check_once):
        run.emit(LOOKALIKE_CHECK, check)
    note = lookalike_note(lookalike_fields(check))
    if note and not will_test:  # A test has the note in its result.
        logger.warning(note)


def lookalikes_of(metadata: CheckpointMetadata) -> Record:
    """Return the fields that the check of a checkpoint's run adds to the record of a test."""
    checks = RunFolder(metadata.run).records(LOOKALIKE_CHECK) if metadata.run else []
    return lookalike_fields(checks[-1]) if checks else {}

"""Refusing to score weights with other `PROJECTS` code than the code that trained them."""

from collections.abc import Mapping

from torch import nn

from slowvid.checkpoint.code_record import accepted_hashes
from slowvid.checkpoint.metadata import CheckpointMetadata
from slowvid.checkpoint.user_code import SourceFile, loaded_projects
from slowvid.config import CfgNode
from slowvid.models import MODEL_REGISTRY
from slowvid.tasks.base import Task
from slowvid.utils.errors import UserError, some_of


def require_same_code(
    metadata: CheckpointMetadata, cfg: CfgNode, task: Task, net: nn.Module
) -> None:
    """Raise an error if `PROJECTS` code that trained the weights has been edited or replaced.

    A checkpoint without hashes of its code is not checked.
    """
    if not metadata.project_code or cfg.TRAIN.ALLOW_CHANGED_CODE:
        return
    changed = _changed_files(
        metadata.project_code, loaded_projects(cfg), _defining_modules(cfg, task, net)
    )
    if changed and metadata.run:
        task_name = str(metadata.values.get("TASK", ""))
        accepted = accepted_hashes(metadata.run, task_name, metadata.step)
        changed = [file for file in changed if file.sha256 not in accepted]
    if changed:
        raise UserError(
            f"The code in {some_of(str(file.path) for file in changed)} differs from the code "
            f"that trained {metadata.title}, so the results may be wrong. Restore the earlier "
            "code, or train again in another OUTPUT_DIR. If the change does not affect the "
            "model's outputs, add TRAIN.ALLOW_CHANGED_CODE True to the overrides (after --opts, "
            "in a command that has it)."
        )


def _changed_files(
    trained_hashes: Mapping[str, str], modules: Mapping[str, SourceFile], defining: set[str]
) -> list[SourceFile]:
    """Return the files that were edited, or that define the model in place of a missing file."""
    current_hashes = {file.sha256 for file in modules.values()}
    is_any_missing = any(
        name not in modules and sha256 not in current_hashes
        for name, sha256 in trained_hashes.items()
    )
    changed = []
    for name, file in modules.items():
        if name in trained_hashes:
            if file.sha256 != trained_hashes[name]:
                changed.append(file)
        elif is_any_missing and name in defining and file.sha256 not in trained_hashes.values():
            changed.append(file)
    return changed


def _defining_modules(cfg: CfgNode, task: Task, net: nn.Module) -> set[str]:
    """Return the names of the Python modules that define the task, the model and its layers."""
    definitions = [type(task), *(type(layer) for layer in net.modules())]
    builders = [builder for name, builder in MODEL_REGISTRY if name == cfg.MODEL.MODEL_NAME]
    return {definition.__module__ for definition in (*definitions, *builders)}

"""Finding the options of a task, a model or a user's module on which the networks depend."""

from slowvid.config.watching import users_keys_read
from slowvid.datasets.inputs.building import users_input_options
from slowvid.models.spec import model_spec
from slowvid.tasks.base import Nets, Task


def shaping_keys(task: Task, nets: Nets) -> list[str]:
    """Return the options, beside the built-in model options, that the weights depend on.

    Args:
        task: A task that was built from a config from `with_read_tracking`.
        nets: The networks that the task has built.
    """
    modules = (module for net in nets.values() for module in net.modules())
    attributes = (value for module in modules for value in vars(module).values())
    declared = [*type(task).fixed_keys, *model_spec(task.cfg).keys, *users_input_options(task.cfg)]
    return [*declared, *users_keys_read(task.cfg, attributes)]

"""Which keys, beside slowvid's own, shape a task's networks."""

from slowvid.config.watching import users_keys_read
from slowvid.models.spec import model_spec
from slowvid.tasks.base import Nets, Task


def shaping_keys(task: Task, nets: Nets) -> list[str]:
    """Call this once a task, built from a `watched` config, has built its networks."""
    modules = (module for net in nets.values() for module in net.modules())
    attributes = (value for module in modules for value in vars(module).values())
    declared = [*type(task).fixed_keys, *model_spec(task.cfg).keys]
    return [*declared, *users_keys_read(task.cfg, attributes)]

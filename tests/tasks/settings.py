"""For a worker that has to find the tasks by itself."""

from tests.settings import *  # noqa: F403
from tests.settings import INSTALLED_APPS

INSTALLED_APPS = [*INSTALLED_APPS, "tests.tasks.app.Config"]
TASKS = {
    "default": {"BACKEND": "durableflows.contrib.tasks.DurableFlowsBackend", "QUEUES": ["default", "mail"]}
}

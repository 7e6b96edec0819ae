"""Jobs in a Django project: its connections, settings, transactions and tasks."""

from typing import TYPE_CHECKING

from milvaion_worker.contrib.django.clients import get_async_client, get_client, use_client
from milvaion_worker.contrib.django.installation import install
from milvaion_worker.contrib.django.on_commit import dispatch_on_commit

# Without `TaskBackend`, so that `import *` needs no tasks API.
__all__ = ["dispatch_on_commit", "get_async_client", "get_client", "install", "use_client"]

if TYPE_CHECKING:
    from milvaion_worker.contrib.django.task_backend.backend import TaskBackend as TaskBackend
else:

    def __getattr__(name: str) -> type:
        if name != "TaskBackend":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from milvaion_worker.contrib.django.task_backend.backend import TaskBackend

        return TaskBackend

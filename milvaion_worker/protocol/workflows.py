"""The numbers and texts of Milvaion's workflow engine. They differ from those of occurrences."""

from enum import IntEnum

TIMED_OUT = "Workflow timed out"
"""Only this error tells a run that timed out from one that was cancelled."""
SKIPPED_BY_CONDITION = "All incoming condition branches"
"""How the error of such a step begins. A step is also skipped when its run stops."""


class NodeType(IntEnum):
    TASK = 0
    CONDITION = 1


class RunStatus(IntEnum):
    PENDING = 0
    RUNNING = 1
    COMPLETED = 2
    FAILED = 3
    CANCELLED = 4
    PARTIALLY_COMPLETED = 5

    @property
    def is_open(self) -> bool:
        return self in (RunStatus.PENDING, RunStatus.RUNNING)


class StepStatus(IntEnum):
    PENDING = 0
    RUNNING = 1
    COMPLETED = 2
    FAILED = 3
    SKIPPED = 4
    CANCELLED = 5
    DELAYED = 6

    @property
    def is_open(self) -> bool:
        return self in (StepStatus.PENDING, StepStatus.RUNNING, StepStatus.DELAYED)

"""The tasks that this process knows. A job's name is only ever looked up here, never imported."""

from typing import Any

from milvaion_worker import Jobs

tasks: dict[str, Any] = {}
"""By `module_path`."""

jobs = Jobs()
"""One for each task. Every installed worker includes it, and so gets later tasks too."""

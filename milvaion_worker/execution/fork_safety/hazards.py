"""What the app has set up that will go wrong in its jobs."""

import threading

from milvaion_worker.jobs.registration.app import App


def refuse_fatal_hazards(app: App) -> None:
    """Called before any job process starts, also in tests."""


def warn_of_hazards(app: App) -> None:
    others = [t.name for t in threading.enumerate() if t is not threading.current_thread()]
    if others and "fork" in app.isolations:
        app.options.logger.warning(
            "These threads are running at run(), and will not exist in jobs: %s. A lock that one "
            "holds now stays locked there. Start them in the job or in a dependency instead.",
            ", ".join(others),
        )

"""The package as it was first released, from the clone's own history."""

import shutil
import subprocess

from tests.support.workers import PROJECT

FIRST_RELEASE = "30b53b3"
WITHOUT_FIRST_RELEASE = (
    f"It needs git and a clone that has commit {FIRST_RELEASE}, the first release."
)


def extract_first_release(sandbox):
    """A directory to import it from, or `None` if the history is not at hand."""
    git = ["git", "-C", PROJECT]
    look_up = [*git, "cat-file", "-e", f"{FIRST_RELEASE}^{{commit}}"]
    if not shutil.which("git") or subprocess.run(look_up, capture_output=True).returncode:
        return None
    directory = sandbox.new_directory("first-release")
    archive = subprocess.check_output([*git, "archive", FIRST_RELEASE, "milvaion_worker"])
    subprocess.run(["tar", "-xf", "-", "-C", directory], input=archive, check=True)
    return directory

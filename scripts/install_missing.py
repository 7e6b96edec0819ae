"""Installs those of the named Debian packages that are missing, or says what to install.

It runs before the virtual environment exists, so it uses only the standard library.
"""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

IS_PRESENT = {
    "curl": lambda: shutil.which("curl"),
    "default-jre-headless": lambda: shutil.which("java"),
    "maven": lambda: shutil.which("mvn"),
    "postgresql": lambda: (
        any(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or shutil.which("initdb")
    ),
    "python3-venv": lambda: importlib.util.find_spec("ensurepip"),
    "rabbitmq-server": lambda: (
        os.environ.get("TEST_RABBITMQ_SERVER")
        or Path("/usr/lib/rabbitmq/bin/rabbitmq-server").exists()
        or shutil.which("rabbitmq-server")
    ),
    "redis-server": lambda: shutil.which("redis-server"),
    "wine": lambda: shutil.which("wine"),
    "wine64": lambda: shutil.which("wineserver"),
}


def install(packages: list[str]) -> None:
    names = " and ".join(packages)
    as_root = [] if os.geteuid() == 0 else ["sudo"]
    if not all(map(shutil.which, [*as_root, "apt-get"])):
        sys.exit(f"Missing: {names}. Install with your system's package manager, then try again.")

    print(f"Missing: {names}. Installing with {' '.join([*as_root, 'apt-get'])}.", flush=True)
    apt_get = [*as_root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "--quiet"]
    # One unreachable source fails the update, and the install may well work without it.
    subprocess.run([*apt_get, "update"], check=False)
    command = [*apt_get, "install", "--yes", "--no-install-recommends", *packages]
    if subprocess.run(command, check=False).returncode:
        sys.exit(f"apt-get could not install {names}. Its messages above say why.")


if __name__ == "__main__":
    if missing := [package for package in sys.argv[1:] if not IS_PRESENT[package]()]:
        install(missing)

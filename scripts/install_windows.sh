#!/bin/sh
# Installs Windows' own CPython, with the SDK's dependencies, for Wine to run.
# Usage: install_windows.sh DIRECTORY PYTHON, where PYTHON is an interpreter of this machine.
set -eu
mkdir -p "$1"
directory=$(cd "$1" && pwd)
# The same version, since the tests send their apps to it as pickled code.
version=$("$2" -c 'import sys; print(*sys.version_info[:2], sep=".")')

micromamba create --yes --quiet --prefix "$directory/python" --channel conda-forge \
    --platform win-64 "python=$version"
# Wine crashes in this module of Python 3.12 and later, and `platform` does without it.
rm -f "$directory/python/DLLs/_wmi.pyd"

# pip judges the markers of dependencies by this machine, so those for Windows are named here.
{
    "$2" -c 'import tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")'
    printf '%s\n' colorama tzdata cloudpickle
} >"$directory/requirements.txt"
"$2" -m pip install --quiet --disable-pip-version-check --no-compile --only-binary :all: \
    --platform win_amd64 --python-version "$version" \
    --target "$directory/python/Lib/site-packages" --requirement "$directory/requirements.txt"

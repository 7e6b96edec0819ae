#!/bin/sh
# Usage, from the project's root: install_django6.sh DIRECTORY PYTHON
# Makes DIRECTORY an environment with Django 6, from PYTHON if that is new enough.
set -eu
directory=$1

is_fit() {
    "$1" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null
}

find_python() {
    pyenv_root=$(pyenv root 2>/dev/null || echo "${PYENV_ROOT:-${HOME:-}/.pyenv}")
    for candidate in "$1" python3.14 python3.13 python3.12 python3 "$pyenv_root"/versions/3*/bin/python; do
        is_fit "$candidate" && echo "$candidate" && return
    done
    return 1
}

if python=$(find_python "$2"); then
    "$python" -m venv "$directory"
elif command -v micromamba >/dev/null; then
    mkdir -p "$directory"
    prefix=$(cd "$directory" && pwd)
    rmdir "$prefix"
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
        python=3.13 pip
else
    echo "Missing: Python 3.12 or later, for the tests on Django 6. Install one, with its venv" \
        "module, on PATH or with pyenv, or install micromamba, which fetches one." >&2
    exit 1
fi

# With the backport too, which a project on Django 6 may still have.
"$directory/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile \
    --editable . 'django>=6,<7' django-tasks freezegun pytest-django

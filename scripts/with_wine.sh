#!/bin/sh
# Runs a command with the Wine prefix in DIRECTORY, and then ends every process of that prefix.
# Usage: with_wine.sh DIRECTORY COMMAND...
set -eu
mkdir -p "$1/wine"
TEST_WINDOWS=$(cd "$1" && pwd)
shift
export TEST_WINDOWS WINEPREFIX="$TEST_WINDOWS/wine" WINEDEBUG=-all
export WINEDLLOVERRIDES="mscoree,mshtml=;winedbg.exe=d"

# Started here, Wine's own services are no test's processes, and no test's end kills them.
wineserver --persistent 2>/dev/null
trap 'wineserver --kill' EXIT
winecfg -v win10
"$@"

# shellcheck shell=bash
# Shared by the scripts of the Python library, and by those of the Lua helper, whose tests are Python.

# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../../scripts/lib/common.sh"
LIBRARY=$ROOT/clients/python

# use_venv FOLDER: puts FOLDER/.venv on the PATH, and installs FOLDER/requirements.txt if it changed.
use_venv() {
    need python
    if ! cmp -s "$1"/{,.venv/}requirements.txt; then
        say "Installing the Python packages into ${1#"$ROOT/"}/.venv"
        rm -rf "$1/.venv"
        python3 -m venv "$1/.venv"
        "$1/.venv/bin/pip" install --quiet --disable-pip-version-check -r "$1/requirements.txt"
        cp "$1/requirements.txt" "$1/.venv/"
    fi
    PATH=$1/.venv/bin:$PATH
}

# After use_venv: prints a folder that holds the oldest redis-py that the library takes.
oldest_redis() {
    local version=5.0.0
    local folder=$LIBRARY/.venv/redis-$version
    [[ -d $folder ]] || pip install --quiet --disable-pip-version-check --no-deps \
        --target "$folder" "redis==$version" >&2
    echo "$folder"
}

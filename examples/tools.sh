# shellcheck shell=bash
# Shared by `test` and `lint`: installs the pinned dependencies beside the code, when they change.

# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/lib/common.sh"
EXAMPLES=$ROOT/examples

need python node
# Both clients need Node.js 20, and Debian 12 has 18.
if (($(node --print 'parseInt(process.versions.node)') < 20)); then
    conda_install node node nodejs=22
    PATH=$CACHE/node/bin:$PATH
fi

if ! cmp -s "$EXAMPLES"/python/{,.venv/}requirements.txt; then
    say "Installing the Python packages into examples/python/.venv"
    (
        cd "$EXAMPLES/python" || exit
        rm -rf .venv
        python3 -m venv .venv
        .venv/bin/pip install --quiet --requirement requirements.txt
        cp requirements.txt .venv/
    )
fi

if ! cmp -s "$EXAMPLES"/node/{,node_modules/}package-lock.json; then
    say "Installing the npm packages into examples/node/node_modules"
    (
        cd "$EXAMPLES/node" || exit
        npm ci --no-audit --no-fund --ignore-scripts
        cp package-lock.json node_modules/
    )
fi

PATH=$EXAMPLES/python/.venv/bin:$EXAMPLES/node/node_modules/.bin:$PATH

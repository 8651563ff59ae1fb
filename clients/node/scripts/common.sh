# shellcheck shell=bash
# Shared by this library's scripts: installs the pinned packages, and compiles.

# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../../scripts/lib/common.sh"
LIBRARY=$ROOT/clients/node
PATH=$LIBRARY/node_modules/.bin:$PATH

# install_packages FOLDER: does nothing while the lock file is unchanged.
install_packages() {
    cmp -s "$1"/{,node_modules/}package-lock.json && return 0
    say "Installing the npm packages of ${1#"$ROOT/"}"
    (cd "$1" && npm ci --no-audit --no-fund --ignore-scripts >&2 && cp package-lock.json node_modules/)
}

# Compiles the library into dist/ and the driver and the example into build/, unless all are up to date.
build() {
    local stamp=$LIBRARY/build/.built
    if [[ -f $stamp && -f $LIBRARY/dist/index.js ]] &&
        [[ -z $(find "$LIBRARY"/{src,driver,examples,tsconfig.json,package.json,package-lock.json} -newer "$stamp") ]]; then
        return 0
    fi
    rm -rf "$LIBRARY"/{dist,build}
    tsc --project "$LIBRARY"
    tsc --project "$LIBRARY/driver"
    tsc --project "$LIBRARY/examples"
    touch "$stamp"
}

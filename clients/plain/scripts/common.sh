# shellcheck shell=bash
# Shared by this part's scripts.

# shellcheck source=clients/python/scripts/tools.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../python/scripts/tools.sh"
# shellcheck source=clients/node/scripts/common.sh
source "$ROOT/clients/node/scripts/common.sh"

# Enters this part's folder, and puts its pinned Python and npm packages on the PATH.
install_clients() {
    cd "$ROOT/clients/plain" || exit
    need node
    use_venv "$PWD"
    install_packages "$PWD"
    PATH=$PWD/node_modules/.bin:$PATH
}

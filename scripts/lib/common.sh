# shellcheck shell=bash
# What every script shares. Source it, then ask for what the script needs:
#
#   source "$(dirname "${BASH_SOURCE[0]}")/lib/common.sh"
#   need rust cc libclang redis      # installs what is missing; the names are in packages.sh
#   need_server valkey               # or redis-8; `server_path valkey` is then its program
#   raise_open_files
#   build_release redis-cacheguard   # the module is then "$(release_module)"
#   need_module                      # sets CACHEGUARD_MODULE, and builds it unless it is set
#   make_scratch                     # SCRATCH is then a directory that goes when the script ends
#   start_server --loadmodule PATH   # on PORT, until the script ends
#
# ROOT is the checkout. Sourcing does not change the directory. Messages go to standard error.

ROOT=$(CDPATH='' cd -- "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# Programs that are installed for this user alone.
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/cacheguard
# Debian keeps mariadbd off a user's PATH, and rustup's is missing until the next login.
export PATH=$PATH:/usr/sbin:${CARGO_HOME:-$HOME/.cargo}/bin:$CACHE/bin

say() {
    printf '==> %s\n' "$*" >&2
}

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

# no_arguments USAGE ARGUMENT...: for a script that takes only --help.
no_arguments() {
    case ${2-} in
    '') ;;
    -h | --help) echo "$1" && exit ;;
    *) die "unknown argument: $2"$'\n\n'"$1" ;;
    esac
}

# one_argument USAGE ARGUMENT...: for a script that takes one, or --help.
one_argument() {
    case ${2-} in
    -h | --help) echo "$1" && exit ;;
    esac
    [[ $# == 2 && -n $2 ]] || die "give one argument"$'\n\n'"$1"
}

# Whether all these programs are on the PATH.
have() {
    local program
    for program in "$@"; do
        command -v "$program" >/dev/null || return 1
    done
}

# Takes as many open files as the system allows, up to what thousands of connections need.
raise_open_files() {
    local wanted=65536 soft
    soft=$(ulimit -Sn)
    if [[ $soft != unlimited ]] && ((soft < wanted)); then
        ulimit -Sn "$wanted" 2>/dev/null || ulimit -Sn "$(ulimit -Hn)" 2>/dev/null || true
    fi
}

# Builds the named packages, optimised, into release_dir.
build_release() {
    local package
    # One at a time, so that the tool's features never reach the module's dependencies.
    for package in "$@"; do
        say "Building $package"
        (cd "$ROOT" && cargo build --release --locked --package "$package")
    done
}

# Asks cargo, whose configuration may put it anywhere.
target_dir() {
    (cd "$ROOT" && cargo metadata --no-deps --format-version 1) |
        sed 's|.*"target_directory":"\([^"]*\)".*|\1|'
}

release_dir() {
    printf '%s\n' "$(target_dir)/release"
}

release_module() {
    local suffix=so
    [[ $OSTYPE != darwin* ]] || suffix=dylib
    printf '%s\n' "$(release_dir)/libcacheguard.$suffix"
}

# shellcheck source=scripts/lib/packages.sh
source "$ROOT/scripts/lib/packages.sh"
# shellcheck source=scripts/lib/conda.sh
source "$ROOT/scripts/lib/conda.sh"
# shellcheck source=scripts/lib/server.sh
source "$ROOT/scripts/lib/server.sh"
# shellcheck source=scripts/lib/parts.sh
source "$ROOT/scripts/lib/parts.sh"

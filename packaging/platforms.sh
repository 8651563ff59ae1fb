# shellcheck shell=bash
# The platforms that archives are made for. Source it after scripts/lib/common.sh.

# The oldest glibc that Rust supports. RHEL 7 and Amazon Linux 2 have it or a newer one.
# shellcheck disable=SC2034 # The scripts that source this use it.
OLDEST_GLIBC=2.17
LINUX_PLATFORMS=(linux-x86_64 linux-x86_64-musl linux-aarch64)

this_platform() {
    local name
    name=$(uname -s | tr '[:upper:]' '[:lower:]')-$(uname -m)
    [[ $OSTYPE != linux-musl* ]] || name+=-musl
    printf '%s\n' "$name"
}

# rust_target PLATFORM: prints nothing for a platform that only its own machines can build.
rust_target() {
    case $1 in
    linux-x86_64 | linux-aarch64) echo "${1#linux-}-unknown-linux-gnu" ;;
    linux-x86_64-musl) echo x86_64-unknown-linux-musl ;;
    esac
}

check_platform() {
    [[ -n $(rust_target "$1") || $1 == "$(this_platform)" ]] ||
        die "no such platform: $1. The platforms are: ${LINUX_PLATFORMS[*]}"
}

# shellcheck shell=bash
# Finds what a script needs, and installs what is missing from Debian's or Ubuntu's packages, or
# from conda-forge where theirs are too old.

# Each need: its name, the Debian packages that meet it, and what to ask for on another system.
NEEDS='
rust       |                      | Rust, with cargo
rustfmt    |                      | rustfmt (rustup component add rustfmt)
clippy     |                      | clippy (rustup component add clippy)
cc         | gcc libc6-dev        | a C compiler
libclang   | libclang-dev         | libclang (or set LIBCLANG_PATH to its directory)
redis      | redis-server         | Redis 7.0 or later, with redis-cli (or set CACHEGUARD_SERVER to a server program)
mariadb    | mariadb-server       | the MariaDB server
postgresql | postgresql           | the PostgreSQL server
promtool   |                      | promtool, from Prometheus
prometheus |                      | the Prometheus server
openssl    | openssl              | openssl
pgrep      | procps               | pgrep
python     | python3-venv         | Python 3, with venv
node       |                      | Node.js 20 or later, with npm
go         |                      | Go 1.26 or later
java       | default-jdk-headless | a JDK, 17 or later
maven      | maven                | Maven 3.8 or later
php        | php-cli php-redis    | PHP 8, with the extensions redis and pcntl
luacheck   | lua-check            | luacheck
shellcheck | shellcheck           | ShellCheck
valgrind   | valgrind             | Valgrind
'

# need NAME...: returns once all are met, and otherwise exits, naming what to install.
need() {
    local name missing=() packages=()
    for name in "$@"; do
        is_met "$name" || missing+=("$name")
    done
    ((${#missing[@]} > 0)) || return 0

    if have apt-get; then
        read -ra packages <<<"$(need_column 2 "${missing[@]}" | tr '\n' ' ')"
        ((${#packages[@]} == 0)) || apt_install "${packages[@]}" || true
        for name in promtool prometheus; do
            [[ " ${missing[*]} " != *" $name "* ]] || unpack_from_prometheus "$name" || true
        done
    fi

    local unmet=''
    for name in "${missing[@]}"; do
        is_met "$name" || install_toolchain "$name"
        is_met "$name" || unmet+=$'\n  - '$(need_column 3 "$name")
    done
    [[ -z $unmet ]] || die "please install the following, then run this again:$unmet"
}

is_met() {
    case $1 in
    rust) have cargo ;;
    rustfmt) cargo fmt --version &>/dev/null ;;
    clippy) cargo clippy --version &>/dev/null ;;
    cc) have cc && cc -E -x c - <<<'#include <stdio.h>' &>/dev/null ;;
    libclang) has_libclang ;;
    redis) has_redis ;;
    mariadb) have mariadbd mariadb-install-db ;;
    postgresql) have initdb postgres || exists '/usr/lib/postgresql/*/bin/initdb' ;;
    python) python3 -c 'import ensurepip, venv' &>/dev/null ;;
    node) have npm && at_least 20 node --version ;;
    go) at_least 1.26 env GOTOOLCHAIN=local go version ;;
    java) at_least 17 javac -version ;;
    maven) at_least 3.8 mvn --batch-mode --version ;;
    php) php --ri redis &>/dev/null && php --ri pcntl &>/dev/null ;;
    luacheck | promtool | prometheus | openssl | pgrep | shellcheck | valgrind) have "$1" ;;
    *) die "no such need: $1" ;;
    esac
}

# at_least MAJOR[.MINOR] COMMAND...: whether the first version that it prints is that or later.
at_least() {
    local major minor
    IFS=. read -r major minor <<<"$1"
    shift
    [[ $("$@" 2>/dev/null) =~ [\ vo]([0-9]+)(\.([0-9]+))? ]] &&
        ((BASH_REMATCH[1] * 1000 + ${BASH_REMATCH[3]:-0} >= major * 1000 + ${minor:-0}))
}

# need_column N NAME...: that column of NEEDS, a line for each name.
need_column() {
    local column=$1 name
    shift
    for name in "$@"; do
        awk -F ' *[|] *' -v name="$name" -v n="$column" '$1 == name { print $n }' <<<"$NEEDS"
    done
}

# Whether any of these patterns matches a file.
exists() {
    local pattern
    for pattern in "$@"; do
        compgen -G "$pattern" >/dev/null && return 0
    done
    return 1
}

has_libclang() {
    [[ -n ${LIBCLANG_PATH:-} ]] ||
        exists /usr{,/local}/lib{,64}/{,*-linux-*/,llvm*/lib/}libclang{,-[0-9]*}.so* \
            "$(xcode-select -p 2>/dev/null)"/{,Toolchains/*/}usr/lib/libclang.dylib
}

has_redis() {
    if [[ -n ${CACHEGUARD_SERVER:-} ]]; then
        have "$CACHEGUARD_SERVER" || die "CACHEGUARD_SERVER names no program: $CACHEGUARD_SERVER"
    else
        have redis-server redis-cli && [[ $(redis-server --version) =~ \ v=([0-9]+) ]] &&
            ((BASH_REMATCH[1] >= 7))
    fi
}

# Runs apt-get as root. It waits for another installer, such as a new machine's first update.
root_apt() {
    local command=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@")
    if ((EUID == 0)); then
        "${command[@]}" </dev/null >&2
    elif have sudo; then
        sudo "${command[@]}" </dev/null >&2
    else
        return 1
    fi
}

apt_install() {
    say "Installing with apt-get: $*"
    # One dead source fails the update, and the others may still have what is wanted.
    root_apt update || true
    root_apt install -y --no-install-recommends "$@" && return 0
    say "That failed. As root, run: apt-get install $*"
    return 1
}

# Takes the one program from its package, whose installation would start a server on every
# network interface. Newer releases give promtool a package of its own.
unpack_from_prometheus() {
    local dir=$CACHE/$1.$$ package=prometheus status=0
    root_apt update || true
    apt-cache show "$1" 2>/dev/null | grep '^Filename:' >/dev/null && package=$1
    say "Unpacking $1 from the package $package into $CACHE/bin"
    mkdir -p "$dir" "$CACHE/bin"
    (cd "$dir" && apt-get -qq -o APT::Sandbox::User=root download "$package" &&
        dpkg-deb -x ./*.deb . && mv "usr/bin/$1" "$CACHE/bin/") >&2 || status=$?
    rm -rf "$dir"
    return "$status"
}

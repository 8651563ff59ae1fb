# shellcheck shell=bash
# Programs that Debian lacks, from conda-forge, each in a directory of its own under CACHE.

# conda_install DIRECTORY PROGRAM SPEC...: makes sure that there is a CACHE/DIRECTORY/bin/PROGRAM.
conda_install() {
    local prefix=$CACHE/$1 program=$2 spec=${*:3} installer
    [[ ! -x $prefix/bin/$program ]] || return 0
    for installer in micromamba mamba conda; do
        have "$installer" || continue
        say "Installing $spec from conda-forge into $prefix"
        # What an interrupted installation left would be refused.
        rm -rf "$prefix"
        "$installer" create --yes --quiet --prefix "$prefix" \
            --override-channels --channel conda-forge "${@:3}" </dev/null >&2 ||
            die "$installer could not install $spec"
        return 0
    done
    die "$spec comes from conda-forge: please install micromamba, mamba or conda," \
        "or put the program at $prefix/bin/$program"
}

# server_path redis-8|valkey
server_path() {
    printf '%s\n' "$CACHE/$1/bin/${1%-8}-server"
}

# need_server redis-8|valkey
need_server() {
    case $1 in
    redis-8) conda_install redis-8 redis-server 'redis-server=8' ;;
    valkey) conda_install valkey valkey-server valkey-server ;;
    *) die "no such server: $1" ;;
    esac
}

# Debian has only MariaDB.
need_mysql() {
    [[ -n ${CACHEGUARD_MYSQL:-} ]] || conda_install mysql mysqld mysql-server=9.6 mysql-client=9.6
}

need_actionlint() {
    have actionlint && return 0
    conda_install actionlint actionlint actionlint
    PATH=$PATH:$CACHE/actionlint/bin
}

need_lua_language_server() {
    have lua-language-server && return 0
    conda_install lua-language-server lua-language-server lua-language-server=3.17
    PATH=$PATH:$CACHE/lua-language-server/bin
}

# Prints a Python that the newest Django takes, or nothing if there is none and no way to get one.
newer_python() {
    if at_least 3.12 python3 --version; then
        command -v python3
    elif have micromamba || have mamba || have conda; then
        conda_install python python3 python=3.13
        printf '%s\n' "$CACHE/python/bin/python3"
    fi
}

# Installs a toolchain that the system lacks or has too old. Other needs are left as they are.
install_toolchain() {
    have micromamba || have mamba || have conda || return 0
    case $1 in
    node) conda_install node node nodejs=22 ;;
    go) conda_install go go go-nocgo=1.26 ;;
    java | maven) conda_install java mvn openjdk=17 maven ;;
    esac
    use_installed_toolchains
}

# Each is there only because the system's would not do, so it goes first.
use_installed_toolchains() {
    local name
    for name in node go java; do
        [[ -d $CACHE/$name/bin && :$PATH: != *":$CACHE/$name/bin:"* ]] || continue
        PATH=$CACHE/$name/bin:$PATH
        case $name in
        # The race detector needs cgo, and conda's Go would look for conda's C compiler.
        go) unset GOROOT && export CGO_ENABLED=1 CC=${CC:-cc} ;;
        java) export JAVA_HOME=$CACHE/java/lib/jvm ;;
        esac
    done
}
use_installed_toolchains

# shellcheck shell=bash
# The parts of the project, and running work on them side by side.

# libraries SCRIPT: the folders of clients/ that have a script of this name.
libraries() {
    local script
    for script in "$ROOT"/clients/*/scripts/"$1"; do
        basename "${script%/scripts/*}"
    done
}

# check_part NAME PART...: exits unless the name is one of the parts.
check_part() {
    [[ $1 != *' '* && " ${*:2} " == *" $1 "* ]] || die "no such part: $1. The parts are: ${*:2}"
}

# need_for PART...: installs what they need, so that no two installers run at once later.
need_for() {
    local part needs=(rust cc libclang redis)
    for part in "$@"; do
        case $part in
        module) needs+=(promtool) ;;
        tool) needs+=(openssl promtool prometheus mariadb postgresql pgrep) ;;
        java) needs+=(python java maven) ;;
        spring) needs+=(java maven postgresql) ;;
        python) needs+=(python postgresql) ;;
        plain) needs+=(python node go php) ;;
        go | node) needs+=(python "$part") ;;
        *) needs+=(python) ;;
        esac
    done
    # shellcheck disable=SC2046 # The names are single words.
    need $(printf '%s\n' "${needs[@]}" | sort -u)
    [[ " $* " != *' python '* ]] || newer_python >/dev/null
    [[ " $* " != *' tool '* ]] || need_mysql
}

# Installs the linters that the libraries do not install for themselves.
need_linters() {
    need rust rustfmt clippy cc libclang shellcheck luacheck
    need_actionlint
    need_lua_language_server
}

# duration SECONDS
duration() {
    printf '%d:%02d' $(($1 / 60)) $(($1 % 60))
}

# side_by_side COUNT COMMAND...: runs the shell commands in the checkout, so many at a time. Prints
# each one's output as it ends, and then how long each took. It goes on after a failure, so that one
# run shows them all, and then fails.
side_by_side() {
    local count=$1 logs status=0
    shift
    logs=$(mktemp -d)
    export -f run_job duration
    # shellcheck disable=SC2016 # The inner shell expands these.
    printf '%s\0' "$@" |
        (cd "$ROOT" && xargs -0 -n 1 -P "$count" bash -c 'run_job "$0" "$1"' "$logs") >&2 || status=1
    printf '\n%s\n\n' "$(cat "$logs/summary")" >&2
    rm -rf "$logs"
    return "$status"
}

# run_job DIRECTORY COMMAND
run_job() {
    local log=$1/$$ result=ok line
    printf '==> Started: %s\n' "$2"
    SECONDS=0
    bash -c "$2" </dev/null >"$log" 2>&1 || result=FAILED
    line=$(printf '%-6s %6s  %s' "$result" "$(duration "$SECONDS")" "$2")
    printf '%s\n' "$line" >>"$1/summary"
    printf '==> %s\n' "$line" >>"$log"
    cat "$log"
    [[ $result == ok ]]
}

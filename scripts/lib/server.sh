# shellcheck shell=bash
# A scratch directory outside the checkout and a server, for as long as the script runs.

# Sets CACHEGUARD_SERVER and CACHEGUARD_MODULE to full paths. It builds the module unless one is named.
need_module() {
    need redis
    CACHEGUARD_SERVER=$(command -v "${CACHEGUARD_SERVER:-redis-server}")
    [[ $CACHEGUARD_SERVER == /* ]] || CACHEGUARD_SERVER=$PWD/$CACHEGUARD_SERVER
    if [[ -z ${CACHEGUARD_MODULE:-} ]]; then
        need rust cc libclang
        build_release redis-cacheguard
        CACHEGUARD_MODULE=$(release_module)
    fi
    [[ -f $CACHEGUARD_MODULE ]] || die "CACHEGUARD_MODULE names no file: $CACHEGUARD_MODULE"
    [[ $CACHEGUARD_MODULE == /* ]] || CACHEGUARD_MODULE=$PWD/$CACHEGUARD_MODULE
    export CACHEGUARD_SERVER CACHEGUARD_MODULE
}

# Sets SCRATCH, and takes the EXIT trap.
make_scratch() {
    SCRATCH=$(mktemp -d)
    SERVER_PID=''
    trap remove_scratch EXIT
}

remove_scratch() {
    if [[ -n $SERVER_PID ]]; then
        kill "$SERVER_PID" 2>/dev/null || true
        wait "$SERVER_PID" || true
    fi
    rm -rf "$SCRATCH"
}

# start_server ARGUMENT...: after make_scratch, in the current directory. Tries ports between the
# tests' blocks and the ephemeral range until one is free, and sets PORT. The log, unlike the port,
# cannot belong to somebody else's server.
start_server() {
    local deadline=$((SECONDS + 60)) log=$SCRATCH/server.log
    while true; do
        PORT=$((30000 + RANDOM % 2768))
        : >"$log"
        "${CACHEGUARD_SERVER:-redis-server}" "$@" --bind 127.0.0.1 --port "$PORT" --save '' \
            >>"$log" 2>&1 &
        SERVER_PID=$!
        while kill -0 "$SERVER_PID" 2>/dev/null && ((SECONDS < deadline)); do
            grep -q 'Ready to accept' "$log" && return 0
            sleep 0.1
        done
        grep -q 'Address already in use' "$log" ||
            die "the server did not start:"$'\n'"$(cat "$log")"
    done
}

# What the examples' scripts share. Source it from bash.
#
# Servers started here are private: they listen on loopback, keep their files in $scratch, and end
# with the script. Each is known to be ready from its own output, never by probing a port.
# shellcheck shell=bash disable=SC2034

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
scratch=$(mktemp -d)
declare -A running=() # The signal that stops each process.

clean_up() {
    local each
    for each in "${!running[@]}"; do
        stop "$each" || :
    done
    rm -rf "$scratch"
}
trap clean_up EXIT
trap 'exit 130' INT
trap 'exit 143' TERM

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# expect WHAT ACTUAL PATTERN: fails unless ACTUAL matches the glob.
expect() {
    # shellcheck disable=SC2053
    [[ $2 == $3 ]] || fail "$1: expected \"$3\", got \"$2\""
}

# eventually COMMAND...: runs it until it succeeds, for a minute at most.
eventually() {
    local deadline=$((SECONDS + 60))
    until "$@"; do
        ((SECONDS < deadline)) || fail "gave up waiting for: $*"
        sleep 0.05
    done
}

# build TARGET [PACKAGE...]: installs what is missing, and builds the target under $built.
built=$root/build/examples/examples
build() {
    local target=$1 directory=$root/build/examples
    shift
    # shellcheck source=/dev/null
    source "$root/tests/scripts/packages.sh"
    need_packages gcc libc6-dev cmake ninja-build pkg-config "$@" || exit 1
    echo "Building $target in $directory" >&2
    {
        cmake -G Ninja -S "$root" -B "$directory" -DBUILD_TESTING=OFF -DXFETCH_EXAMPLES=ON &&
            cmake --build "$directory" --target "$target"
    } >"$scratch/build.log" 2>&1 || fail "the build failed:"$'\n'"$(<"$scratch/build.log")"
}

# build_for ADDRESS TARGET [PACKAGE...]: as build, with what that backend needs.
build_for() {
    local address=$1
    shift
    case $address in
    memory | memory://* | shm | shm://* | memcached://*) build "$@" ;;
    memcached) build "$@" memcached ;;
    redis) build "$@" libhiredis-dev libssl-dev redis-server ;;
    *://*) build "$@" libhiredis-dev libssl-dev ;;
    *) fail "--backend takes memory, shm, redis, memcached, or a URL such as redis://HOST:PORT" ;;
    esac
}

# start LOG READY COMMAND...: starts a process and sets $pid. Fails if it ends before logging READY.
start() {
    local log=$1 ready=$2
    shift 2
    : >"$log"
    "$@" >>"$log" 2>&1 &
    pid=$!
    running[$pid]=TERM
    eventually has_logged_or_ended
    grep -qs "$ready" "$log" || {
        stop "$pid" || :
        return 1
    }
}

has_logged_or_ended() {
    grep -qs "$ready" "$log" || ! kill -0 "$pid" 2>/dev/null
}

# stop PID: returns its exit status.
stop() {
    kill -"${running[$1]}" "$1" 2>/dev/null || :
    unset "running[$1]"
    wait "$1"
}

# start_on_free_port LOG READY COMMAND...: as start, with $port appended to the command.
start_on_free_port() {
    for _ in 1 2 3 4 5; do
        port=$((10000 + RANDOM % 20000))
        start "$@" "$port" && return
    done
    fail "a server did not start:"$'\n'"$(<"$1")"
}

redis_server=(redis-server --bind 127.0.0.1 --save "" --dir "$scratch" --port)

# start_backend URL PREFIX: sets $backend to the URL, or to that of a private backend for "memory",
# "shm", "redis" and "memcached". The prefix keeps a cache's keys apart from others on its server.
start_backend() {
    backend=$1
    case $1 in
    memory) backend=memory:// ;;
    shm) backend=shm://$scratch/region ;;
    redis)
        start_on_free_port "$scratch/redis.log" "Ready to accept" "${redis_server[@]}"
        backend="redis://127.0.0.1:$port?prefix=$2"
        ;;
    memcached)
        # It writes its ports to that file once it listens, and -p -1 picks a free one.
        MEMCACHED_PORT_FILENAME=$scratch/memcached.port \
            start "$scratch/memcached.port" "TCP INET" \
            memcached -l 127.0.0.1 -p -1 -U 0 -u "$(id -un)" ||
            fail "memcached did not start: $(<"$scratch/memcached.port")"
        port=$(awk '/TCP INET/ { print $3 }' "$scratch/memcached.port")
        backend="memcached://127.0.0.1:$port?prefix=$2"
        ;;
    esac
}

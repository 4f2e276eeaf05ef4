# What the checking scripts share. Source it from bash.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
builds=${XFETCH_BUILDS:-$root/build}
# shellcheck source=tests/scripts/packages.sh
source "$root/tests/scripts/packages.sh"

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || {
        echo "$output" >&2
        fail "$*"
    }
}

# build NAME CMAKE_OPTION...: configures and builds the project in $builds/NAME.
build() {
    local directory=$builds/$1
    shift
    quietly cmake -G Ninja -S "$root" -B "$directory" "$@"
    NINJA_STATUS='' cmake --build "$directory" -- -k 0 | sed -E '/^(Building|Linking|Creating|Re-checking|ninja: no work) /d'
}

# run_tests NAME CTEST_OPTION...: runs the tests of $builds/NAME. Finding none is a failure. Most
# tests spend their time waiting, so three share each core.
run_tests() {
    local directory=$builds/$1
    shift
    (cd "$directory" && ctest --output-on-failure --no-tests=error --parallel $((3 * $(nproc))) "$@")
}

# Prints the path of each of our libraries in the build tree $1 that ends in $2.
libraries() {
    local path
    for path in libxfetch backends/redis/libxfetch-redis backends/memcached/libxfetch-memcached \
        conformance/libxfetch-conformance url/libxfetch-url; do
        echo "$1/src/$path$2"
    done
}

# need_source PACKAGE DIRECTORY [SUITE]: unpacks the upstream source of a package there, once.
# apt gets lists of its own for that, and the system's stay as they are.
need_source() {
    [[ ! -d $2 ]] || return 0
    need_packages xz-utils
    echo "Fetching the source of $1 with apt-get" >&2
    local state=$2.apt
    mkdir -p "$state/lists/partial"
    apt-cache madison "$1" |
        awk -v suite="${3:-}" 'suite && /security/ { next }
            { split($6, part, "/"); print "deb-src", $5, suite ? suite : part[1], part[2]; exit }' \
            >"$state/sources.list"
    local apt=(apt-get -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=-
        -o Dir::State::Lists="$state/lists" -o Dir::Cache="$state")
    quietly "${apt[@]}" update
    (cd "$state" && quietly "${apt[@]}" source --download-only --tar-only "$1")
    mkdir -p "$state/tree"
    tar -xf "$state"/*.orig.tar.?z -C "$state/tree" --strip-components=1
    mv "$state/tree" "$2"
}

# extract_samples DIRECTORY PAGE...: writes each block of C, C++ or Python to PAGE-LINE.c, .cpp or
# .py there. Its #line makes a compiler's complaint point into the page, and is a comment in Python.
extract_samples() {
    awk -v samples="$1" '
        /^ *```/ && file { close(file); file = ""; next }
        file { print >file }
        /^ *```(c|cpp|python) *$/ {
            page = FILENAME
            gsub("/", "-", page)
            file = sprintf("%s/%s-%04d.%s", samples, page, FNR, /python/ ? "py" : substr($1, 4))
            printf "#line %d \"%s\"\n", FNR + 1, FILENAME >file
        }' "${@:2}"
}

# Installs what a script needs. Source it from bash.

# need_packages PACKAGE...
#
# On Debian and Ubuntu, installs those of the packages that are missing, and says which. No system
# service that they bring is started or left enabled. Elsewhere, or without root or sudo, it names
# what is missing and fails.
need_packages() {
    local package missing=() as_root=()
    for package; do
        package_is_present "$package" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    if ! command -v apt-get >/dev/null; then
        echo "Missing, by their Debian names: ${missing[*]}. Install them and run this again." >&2
        return 1
    fi
    if ((EUID != 0)); then
        if ! command -v sudo >/dev/null; then
            echo "Missing packages. As root, run: apt-get install ${missing[*]}" >&2
            return 1
        fi
        as_root=(sudo)
    fi
    echo "Installing with apt-get: ${missing[*]}" >&2
    "${as_root[@]}" bash "$(dirname "${BASH_SOURCE[0]}")/apt-install" "${missing[@]}" >&2
}

# Without dpkg, a package is judged by the program or the pkg-config module that it provides. One
# that has neither passes, and the step that needs it reports it.
package_is_present() {
    if command -v apt-get >/dev/null; then
        [[ $(dpkg-query --show --showformat='${db:Status-Status} ' "$1" 2>/dev/null) =~ \
            (^| )installed ]]
        return
    fi
    case $1 in
    libcmocka-dev) pkg-config --exists cmocka ;;
    libfcgi-dev) pkg-config --exists fcgi ;;
    libhiredis-dev) pkg-config --exists hiredis ;;
    libmicrohttpd-dev) pkg-config --exists libmicrohttpd ;;
    libpq-dev) pkg-config --exists libpq ;;
    libssl-dev) pkg-config --exists libssl ;;
    libuv1-dev) pkg-config --exists libuv ;;
    libcurl4-openssl-dev) pkg-config --exists libcurl ;;
    abigail-tools) command -v abidiff ;;
    binutils) command -v nm ;;
    gnuplot-nox) command -v gnuplot ;;
    ninja-build) command -v ninja ;;
    nutcracker) PATH=$PATH:/usr/sbin command -v nutcracker ;;
    postgresql) command -v psql ;;
    prometheus) command -v promtool ;;
    redis-tools) command -v redis-cli ;;
    lib* | python3-* | build-essential | default-* | dpkg-dev) ;;
    *) command -v "$1" ;;
    esac >/dev/null 2>&1
}

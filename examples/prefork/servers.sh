# Starts the prefork example and its nginx, and asks them. Source it after common/script.sh.
# shellcheck shell=bash disable=SC2034,SC2154

socket=$scratch/fastcgi

# run_nginx PORT: one process, with all its files in $scratch.
run_nginx() {
    cat >"$scratch/nginx.conf" <<EOF
daemon off;
master_process off;
pid nginx.pid;
error_log stderr notice;
events {}
http {
    access_log off;
    client_body_temp_path body;
    fastcgi_temp_path fastcgi-temp;
    proxy_temp_path proxy;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    server {
        listen 127.0.0.1:$1;
        location / {
            fastcgi_pass "unix:$socket";
            fastcgi_param REQUEST_METHOD \$request_method;
            fastcgi_param DOCUMENT_URI \$document_uri;
        }
    }
}
EOF
    PATH=$PATH:/usr/sbin exec nginx -e stderr -p "$scratch" -c "$scratch/nginx.conf"
}

# Sets $url.
start_nginx() {
    start_on_free_port "$scratch/nginx.log" "event method" run_nginx
    url=http://127.0.0.1:$port
}

# start_workers PROGRAM [FLAG...]: sets $master to its process.
start_workers() {
    start "$scratch/prefork.log" "workers are ready" "$@" --socket "$socket" ||
        fail "$(<"$scratch/prefork.log")"
    master=$pid
}

# http PATH [FLAG...]: the path may have curl's ranges, such as [1-8].
http() {
    curl --disable --no-progress-meter --fail --noproxy '*' --max-time 60 "${@:2}" "$url$1"
}

# crowd PAGES: asks eight times at once for each of the pages. The query is no part of a key.
crowd() {
    http "/pages/$1?[1-8]" --parallel --parallel-immediate --parallel-max 8
}

# metric NAME
metric() {
    http /metrics | awk -v name="xfetch_$1" '$1 == name { print $2 }'
}

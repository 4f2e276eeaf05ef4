# Acts out the demo's outage on a private Redis. Source it after common/script.sh.
# shellcheck shell=bash disable=SC2034,SC2154

# with_outage COMMAND...: runs the demo, and kills and restarts the server when it says so.
with_outage() {
    local line demo_pid
    exec 3< <("$@")
    demo_pid=$!
    while IFS= read -ru 3 line; do
        echo "$line"
        case $line in
        "The server dies"*)
            running["$pid"]=KILL
            stop "$pid" 2>/dev/null || :
            ;;
        "The server returns"*)
            start "$scratch/redis.log" "Ready to accept" "${redis_server[@]}" "$port" ||
                fail "Redis did not start again: $(<"$scratch/redis.log")"
            ;;
        esac
    done
    wait "$demo_pid"
}

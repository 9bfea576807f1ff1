# Starts and signals `kiwi`, only on the sidecar's orders. service/orders.py is the other end.
# Needs a POSIX sh, mkfifo and sleep. Never write two dollar signs in a row: Kubernetes makes
# them one.
#
# RUN_DIR/orders          a FIFO of lines: TOKEN start|stat|INT|KILL NAME
# RUN_DIR/starts          a line for each start of this script: TOKEN PID
# RUN_DIR/launch-TOKEN-NAME/, made by the sidecar for one engine process:
#     kiwi.conf           its config
#     author              a FIFO that has a reader for as long as that sidecar lives
#     alive               a FIFO that has a reader for as long as the process lives
#     taken               created once, by us to obey the order or by the sidecar to revoke it
#     served              created by the sidecar once the process has answered a read
#     pid, status, log    its process id, exit status and latest output
#     stat                a copy of its /proc/PID/stat, made on request

run_dir=${1:?usage: launcher RUN_DIR}

# Passes the engine's output on to the container's log, and keeps the end of it for the sidecar.
relay() {
    trap '' PIPE
    kept=0
    while IFS= read -r line || [ -n "$line" ]; do
        # With RUST_LOG=debug Kiwi logs every request, and so each login.
        case ${password:+$line} in
        *"${password:-none}"*) line="${line%%"$password"*}[password]${line##*"$password"}" ;;
        esac
        kept=$(((kept + 1) % 200))
        [ "$kept" != 0 ] || true >"$1/log"
        printf '%s\n' "$line" >>"$1/log"
        printf '%s\n' "$line"
    done
}

start() {
    [ -p "$1/alive" ] || exit
    # Opened first, so that a taken order whose FIFO has no reader is over for good.
    exec 3<&- 4<>"$1/alive"
    set -C
    { true >"$1/taken"; } 2>/dev/null || exit
    set +C
    # An order dies with its sidecar, whose gate pass may no longer hold: this write then fails.
    exec 5<>"$1/author" 6>"$1/author" 5<&-
    echo >&6 || exit
    exec 6>&-
    password=
    while IFS= read -r line; do
        case $line in requirepass=*) password=${line#*=} ;; esac
    done <"$1/kiwi.conf"
    {
        kiwi -c "$1/kiwi.conf" &
        echo "$!" >"$1/pid"
        wait "$!"
        echo "$?" >"$1/status"
    } 2>&1 | relay "$1"
}

find_pid() {
    [ -s "$1/pid" ] && [ ! -e "$1/status" ] && read -r pid <"$1/pid"
}

signal() {
    find_pid "$2" && kill -s "$1" "$pid" 2>/dev/null
}

copy_stat() {
    find_pid "$1" && read -r line <"/proc/$pid/stat" && printf '%s\n' "$line" >"$1/stat"
}

signal_all() {
    for launch in "$run_dir/launch-$token-"*; do
        signal "$1" "$launch"
    done
}

# Kiwi handles only SIGINT, and misses it while it starts.
leave() {
    trap '' TERM INT
    exec 3<&-
    signal_all INT
    (for next in INT INT INT INT KILL; do sleep 1 && signal_all "$next"; done >/dev/null 2>&1 &)
    wait
    exit 0
}

# RUN_DIR outlives a container, so an order must name the start that it was meant for.
token=1
true >>"$run_dir/starts" || exit
while read -r line; do token=$((token + 1)); done <"$run_dir/starts"
echo "$token ${$}" >>"$run_dir/starts" || exit

# The usual soft limit of 1,024 files is too few for several RocksDB instances.
ulimit -S -n "$(ulimit -H -n)" 2>/dev/null

trap leave TERM INT
[ -p "$run_dir/orders" ] || mkfifo -m 600 "$run_dir/orders" || exit
exec 3<>"$run_dir/orders"
while :; do
    read -r addressee verb name <&3 || continue
    [ "$addressee" = "$token" ] || continue
    case $verb in
    start) start "$run_dir/launch-$token-$name" & ;;
    stat) copy_stat "$run_dir/launch-$token-$name" 2>/dev/null ;;
    INT | KILL) signal "$verb" "$run_dir/launch-$token-$name" ;;
    esac
done

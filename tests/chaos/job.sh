#!/bin/bash
# job.sh FOLDER NAME KIND SECONDS EXIT-CODE
# Each task writes its start and end in the ledger, and leaves processes that try to get away.
folder=$1 name=$2 kind=$3 seconds=$4 code=$5
task=${SGE_TASK_ID/undefined/0}
lines=20000
[[ $kind != slave && $kind != guest ]] || task=$code

echo "start $name $task" >>"$folder/ledger"
echo litter >"$TMPDIR/$task"
[[ /dev/shm -ef /proc/1/root/dev/shm ]] || echo litter >"/dev/shm/$task" # only in its own
(setsid sleep 600 &) </dev/null >/dev/null 2>&1
(trap '' TERM HUP; exec sleep 600) </dev/null >/dev/null 2>&1 &

slave() {
    qrsh -inherit -nostdin "$1" bash "$folder/job.sh" "$folder" "$name" slave "$2" "slave-$1"
}

if [[ $kind == serial || $kind == deserter ]]; then
    for host in $(cut -d' ' -f1 "${PE_HOSTFILE:-/dev/null}") localhost; do
        ssh -n "$host" "bash $folder/job.sh $folder $name guest 600 ssh-$host &>/dev/null &" &
    done
fi

case $kind in
guest) # started by ssh, `nostray exec` or a login
    sleep "$seconds"
    code=0
    ;;
slave)
    seq 1 $((lines / 2))
    sleep "$seconds"
    seq $((lines / 2 + 1)) $lines
    code=0
    ;;
parallel) # fails unless every slave task's output arrives whole
    pids=()
    for host in $(cut -d' ' -f1 "$PE_HOSTFILE"); do
        (
            set -o pipefail
            slave "$host" "$seconds" | cmp - <(seq 1 $lines)
        ) &
        pids+=($!)
    done
    for pid in "${pids[@]}"; do wait "$pid" || code=1; done
    ;;
deserter) # leaves its slave tasks running
    for host in $(cut -d' ' -f1 "$PE_HOSTFILE"); do slave "$host" 600 >/dev/null & done
    sleep "$seconds"
    ;;
*) sleep "$seconds" ;;
esac

echo "end $name $task" >>"$folder/ledger"
exit "$code"

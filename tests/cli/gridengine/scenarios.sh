#!/bin/bash
# Runs alike under Grid Engine and nostray, on a new cluster of one host, node1, with 16 slots.
# Usage: scenarios.sh SCENARIO...   Each leaves its transcript in SCENARIO.txt, and no job.

# Records a command with its stdout, stderr and exit status.
show() {
    echo "\$ $*"
    "$@" >"$scratch/out" 2>"$scratch/err"
    local status=$?
    sed 's/^/out: /' "$scratch/out"
    sed 's/^/err: /' "$scratch/err"
    echo "status $status"
}

# For a refusal in which nostray adds a remedy: only the start of its first line.
refused() {
    local length=$1
    shift
    show "$@" | awk -v n="$length" '/^(out|err): / {if (seen++) next; $0 = substr($0, 1, n + 5)} 1'
}

await() {
    local deadline=$((SECONDS + 45))
    while ((SECONDS < deadline)); do
        "$@" >/dev/null 2>&1 && return
        sleep 0.1
    done
    echo "gave up waiting for: $*"
    exit 1
}

submit() { qsub -terse -cwd -S /bin/sh "$@" | cut -d. -f1; }
in_state() { [[ $(qstat | awk -v job="$1" -v s="$2" '$1 == job && $5 == s' | wc -l) == "${3:-1}" ]]; }
gone() { ! qstat -j "$1"; }
no_jobs() { [[ -z $(qstat) ]]; }
has_records() { [[ $(qacct -j "$1" | grep -c ^jobnumber) == "$2" ]]; }

ending() {
    await has_records "$1" "${2:-1}"
    qacct -j "$1" | grep -E '^(qname|hostname|jobname|jobnumber|taskid|granted_pe|slots|failed|exit_status) '
}

listings() {
    echo 'touch "up.$JOB_ID.$SGE_TASK_ID"; sleep 300' >s.sh
    show qstat
    show qstat -xml
    show qsub -cwd -N a_long_job_name -pe mpi 3 -l h_rt=600 s.sh
    show qsub -cwd -t 1-9:2 -tc 2 s.sh
    show qsub -cwd -terse -h s.sh
    show qsub -cwd -terse -hold_jid 1,unknown -t 3-1 s.sh
    await in_state 1 r
    await in_state 2 r 2
    for options in '' '-s r' '-s p' '-g d' '-g t' '-g c' -f '-f -g t' -xml '-f -xml' '-q all.q' '-u nobody'; do
        show qstat $options
    done
    qstat -j 1,2,99 | grep -E '^(=|job_n|owner|uid|cwd|hard res|notify|script_file|parallel|job-array)'
    show qstat -j 98,99
    show qstat -j 99 -xml
    qstat -help | head -n 1
    qhost -q | cut -c 1-41
    for option in -sh -ss -sel -sql -spl -sm -sprjl '-sp mpi' '-sp x'; do
        show qconf $option
    done
}

control() {
    local running held array
    running=$(submit -N runs -b y 'touch up; sleep 300')
    held=$(submit -h -b y true)
    array=$(submit -t 1-9:2 -tc 1 -b y sleep 300)
    await test -e up
    await in_state "$running" r
    await in_state "$array" r
    show qhold "$running"
    await in_state "$running" hr
    show qrls "$running"
    show qhold "$array.7"
    show qrls "$array.7"
    show qhold 999
    show qmod -sj "$running"
    await in_state "$running" s
    show qmod -sj "$running"
    show qmod -usj "$running"
    show qmod -sj "$held"
    show qmod -sj 999
    show qdel "$array.9"
    show qdel "$array" -t 3-7:2
    show qdel "$array.20"
    show qdel "$array.1"
    show qdel "$held,999"
    show qdel "$running"
    show qdel -u nobody
    show qdel nameless
    ending "$running"
    show qacct -j "$held"
}

refusals() {
    echo true >s.sh
    echo '#$ some words' >words.sh
    echo '#$ -bogus' >bogus.sh
    refused 38 qsub -bogus s.sh
    refused 0 qsub bogus.sh
    refused 5 qsub words.sh
    refused 40 qsub -j maybe s.sh
    refused 99 qsub absent.sh
    refused 99 qsub
    refused 99 qsub -b y
    refused 99 qsub -N
    refused 39 qsub -l x=1 s.sh
    refused 99 qsub -w e -pe smp 900 s.sh
    for options in '-q x' '-pe x 2' '-P x' '-N 1st' '-N a:b' '-t 0' '-tc 2' '-hold_jid 1.2' \
        '-l h_rt=1:30' '-l h_rt=1h' '-l h_vmem=1GB'; do
        refused 18 qsub $options s.sh
    done
}

environment() {
    cat >env.sh <<'END'
#$ -N named -j y -v A=1,B,C=
echo "$JOB_ID $JOB_NAME $REQUEST $REQNAME $QUEUE $HOSTNAME $ENVIRONMENT $RESTARTED $SGE_ACCOUNT"
echo "$SGE_TASK_ID $SGE_TASK_FIRST $SGE_TASK_LAST $SGE_TASK_STEPSIZE $NSLOTS $NHOSTS $NQUEUES"
echo "$ARC $SGE_ARCH $SGE_O_HOST $SGE_O_WORKDIR $SGE_CWD_PATH $PWD $USER $LOGNAME $HOME"
echo "$SGE_STDIN_PATH $SGE_STDOUT_PATH $SGE_STDERR_PATH ${PE-no} ${SGE_RSH_COMMAND-no}"
echo "A=$A B=$B C=$C D=${D-unset} $(umask) $# [$1]"
[ -w "$TMPDIR" ] && [ "$TMP" = "$TMPDIR" ] && [ "$0" = "$JOB_SCRIPT" ] && echo scratch and script
[ "$SGE_BINARY_PATH" = "$SGE_ROOT/bin/$ARC" ] && echo commands
[ -z "$PE_HOSTFILE" ] || cat "$PE_HOSTFILE"
END
    export B=inherited D=exported
    submit -o 1.env env.sh 'a b'
    submit -o 2.env -V -t 4-4:1 -A physics env.sh
    submit -o 3.env -pe smp 3 env.sh
    submit -o 4.env -b y echo 'a  b' '$JOB_ID;' echo c
    qsub -terse -cwd -o 5.env -b y -shell n /bin/echo 'a  b' '$JOB_ID;'
    await no_jobs
    tail -n 20 ./*.env
}

outputs() {
    echo 'echo out; echo err >&2; cat' >s.sh
    mkdir logs
    echo before >appended
    echo input >in
    submit s.sh
    submit -t 2-3 -N array s.sh
    submit -o logs -e logs/ s.sh
    submit -j y -o appended -e void -i in s.sh
    submit -o '$JOB_NAME-$JOB_ID_x-$TASK_ID-$HOSTNAME-$USER' -e '${JOB_ID}-$SGE_TASK_ID' s.sh
    submit -o :c:d -e node1:here,elsewhere s.sh
    echo true | show qsub -cwd
    await no_jobs
    find . -type f | LC_ALL=C sort | xargs tail -n 20
}

endings() {
    local job jobs=() stuck
    echo '[ "$RESTARTED" = 1 ] || exit 99' >again.sh
    jobs+=("$(submit -N three -b y exit 3)")
    jobs+=("$(submit -N killed -b y 'kill -TERM $$')")
    jobs+=("$(submit -N late -l h_rt=1 -b y sleep 300)")
    jobs+=("$(submit -N soft -l s_rt=1 -b y sleep 300)")
    stuck=("$(submit -N hundred -b y exit 100)")
    stuck+=("$(submit -N output -o /absent/x -b y true)")
    stuck+=("$(submit -N shell -S /absent -b y true)")
    stuck+=("$(submit -N folder -wd /absent -b y true)")
    job=$(submit -hold_jid hundred -b y true)
    jobs+=("$(submit -N after -hold_jid three -b y true)")
    ending "$(submit again.sh)" 2
    for each in "${jobs[@]}" "${stuck[0]}"; do ending "$each"; done
    # Grid Engine gives a job that never started the exit_status 0, and nostray does not.
    for each in "${stuck[@]:1}"; do ending "$each" | grep -v ^exit_status; done
    for each in "${stuck[@]}"; do await in_state "$each" Eqw; done
    await in_state "$job" hqw
    qstat -j folder | grep '^error reason' | grep -o "error: can't chdir to /absent: No such file"
    qacct -j three | awk '$1 != "reason" {print $1}' | xargs
    qmod -cj "${stuck[0]}"
}

waiting() {
    show qsub -cwd -sync y -b y true
    show qsub -cwd -sync y -terse -b y true
    show qsub -cwd -sync y -N killed -b y 'kill -KILL $$'
    show qsub -cwd -sync y -t 1-3 -tc 1 -N tasks -b y 'exit $((SGE_TASK_ID - 1))'
    submit -h -N first -t 1-2 -b y 'echo first $SGE_TASK_ID >>order'
    submit -N second -t 1-2 -hold_jid_ad first -b y 'echo second $SGE_TASK_ID >>order'
    qrls first -t 2 >/dev/null
    await grep second order
    cat order
}

remote() {
    cat >tasks.sh <<'END'
cd /
export MINE=set
echo in | qrsh -inherit node1 'echo $JOB_NAME $NSLOTS $PE $PWD ${MINE-unset} ${PE_HOSTFILE-none};' cat
qrsh -inherit -V -cwd node1 'echo $PWD $MINE' '"a  b"'
qrsh -inherit -noshell node1 /bin/echo 'a  b' '$JOB_ID'
qrsh -inherit node1 'echo err >&2; exit 99' 2>&1 >/dev/null; echo "status $?"
qrsh -inherit node1 absent 2>/dev/null; echo "status $?"
END
    cat >full.sh <<'END'
qrsh -inherit -nostdin node1 'touch up; sleep 300' >/dev/null 2>&1 &
until [ -e up ]; do sleep 0.1; done
qrsh -inherit node1 true 2>refusal; echo "status $?"
head -n 1 refusal
END
    submit -pe mpi 6 -j y -o tasks.out tasks.sh
    submit -pe mpi 1 -j y -o full.out full.sh
    echo in | show qrsh 'cat; echo err >&2; exit 3'
    await test -s refusal
    await no_jobs
    cat tasks.out full.out
    qrsh -pe smp 900 true 2>&1 | grep '^Your'
}

. "$(dirname "$0")/listings.sh"
. "$(dirname "$0")/changes.sh"

top=$PWD
scratch=$top/scratch
mkdir "$scratch"
for scenario; do
    mkdir "$top/$scenario"
    (cd "$top/$scenario" && "$scenario") </dev/null >"$top/$scenario.txt" 2>&1
    qdel '*' >/dev/null 2>&1
    await no_jobs
done

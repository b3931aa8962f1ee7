# shellcheck shell=bash
# Scenarios for the commands that change jobs. scenarios.sh reads this file.
# No job here may ask for mail: Grid Engine would send it.

altering() {
    local options
    echo 'echo "$JOB_NAME $NSLOTS $A $*"' >s.sh
    submit -h s.sh
    submit -h -t 1-4 s.sh
    for options in '-N x' '-l h_rt=500' '-soft -l arch=a' '-q all.q' '-pe smp 1,2,4' \
        '-masterq all.q' '-p -5' '-p -1' '-e a' '-i /dev/null' '-j y' '-S /bin/sh' \
        '-a 203001010000' -cwd "-wd $PWD" '-hold_jid 2' '-hold_jid 1' '-m n' '-M a@b' -notify \
        '-r y' '-v A=1' '-ac a=1,b' '-dc b' '-binding linear:1' '-c n' \
        '-N y -A b -o out -p -9 -l h_rt=300'; do
        show qalter $options 1
    done
    qstat -j 1 | grep -E '^(job_name|account|hard|master|parallel|context|mail_list|binding)'
    refused 20 qalter -l x=1 1
    show qalter -hold_jid 1 2
    show qalter -hold_jid_ad 9 2
    show qalter -tc 2 2
    show qalter -N a 2.2
    show qalter -N a 99
    show qalter -N a nameless
    show qresub 2.3
    show qresub 99
    show qresub 2
    show qalter -N z -hold_jid 9 y -- a b
    show qalter -a 202001010000 1
    qalter -h U 1 >/dev/null
    await grep z out
    cat out
}

rescheduling() {
    local again fixed job='echo $RESTARTED >>$JOB_NAME; sleep 300'
    again=$(submit -r y -N again -b y "$job")
    fixed=$(submit -N fixed -b y "$job")
    await test -s again -a -s fixed
    await in_state "$again" r
    await in_state "$fixed" r
    show qalter -w p "$again"
    show qmod -rj "$again"
    show qmod -f -r "$fixed"
    show qmod -r "$(submit -h -b y true)"
    await grep 1 again
    await grep 1 fixed
    cat again fixed
    ending "$again" | grep -v ^exit_status
    for options in '-c n' '-binding linear:slots' '-binding set linear:1' '-pe smp 1,2 -masterq all.q'; do
        show qsub -h $options -b y true
    done
    # Grid Engine spends an id on each of these.
    show qsub -w v -b y true
    show qsub -w p -b y true
    refused 18 qsub -w v -pe smp 900 -b y true
    refused 6 qsub -m xyz -b y true
    echo exit | qlogin -now n 2>&1 | grep -oE '"QLOGIN".*|successfully scheduled.|Establishing.*' | sort
}

# Scenarios for the commands that only read; scenarios.sh sources this. See it for the helpers.
# Those from `selections` on need the site that test_against_grid_engine.py sets up.

# Only the lines that match, which is for listings with measurements or with keys of one side only.
picked() {
    local pattern=$1
    shift
    show "$@" | grep -E "^(\\$|status|err)|$pattern"
}

# Priorities, urgencies and usage are each system's own: this leaves their columns.
masked() { show "$@" | sed -E 's/-{200,}/RULE/; /^out: +[0-9 ]/s/ +[0-9]+ +[0-9]+ +[0-9]+ +0 / URGENCY /; s/contr>[0-9]+/contr>/'; }
squeezed() { show "$@" | tr -s ' ='; }
has_usage() { qstat -j "$1" | grep -q ^usage && ! qstat -ext | grep -q 'NA  *NA  *NA'; }

columns() {
    local done running held
    done=$(submit -N done -t 1-3 -b y true)
    await gone "$done"
    running=$(submit -N runs -pe mpi 2 -l h_rt=0:10:0,h_vmem=1G -soft -l mem_free=1M -b y sleep 300)
    held=$(submit -N held -h -p -5 -l h_rt=1:0:0 -b y true)
    submit -N follows -hold_jid "$held" -b y true
    submit -N later -a 203701010000 -b y true
    await has_usage "$running"
    for options in -ext -urg -pri '-ext -urg -pri' '-f -ext' '-ext -urg -xml' '-pri -xml' \
        '-g c -ext' '-g c -ext -xml' '-g c -pe mpi -xml' '-g c -pe x -xml'; do
        masked qstat $options
    done
    for options in '-s z' '-s psrz' '-s psrz -xml' '-f -s z' '-s z -u nobody' '-s hu' '-s hj' \
        '-s ha' '-s ho' '-s hs' '-s h' -r '-r -ncb -s r' '-r -xml -s r' '-explain E' '-qs u' '-f -qs u'; do
        show qstat $options
    done
    picked 'resource_list|job_number' qstat -j "$running.1,$held"
    qstat -j "$running" -xml | grep -oE '<(CE_(name|stringval|doubleval)|JAT_(status|task_number))>[^<]*'
    qstat -j "$running" -xml | grep -oE '<(JB_ja_tasks|ulong_sublist|JAT_start_time)>'
    qstat -j follows -xml | grep -E '<JB_ja_tasks|JRE_job_number>[1-9]' | sort -u | tr -d ' '
    qstat -j | head -n 1 | cut -c 1-28
    picked 'name>|type=' qstat -F slots,h_rt -xml -u nobody
    show qhost -ncb | cut -c 1-46
    picked 'hl:' qhost -F arch,m_core,m_thread
    picked 'resourcevalue' qhost -F arch -xml | tr "'" '"' | tr -s ' '
}

selections() {
    local running
    running=$(submit -N runs -pe mpi 3 -P physics -l licence=1 -q all.q -b y sleep 300)
    submit -h -N waits -q all.q -b y true
    await in_state "$running" r
    for options in '' '-q short.q' '-q *@@group' '-pe smp' '-pe x' '-U root' '-U nobody' '-qs d' \
        '-l arch=lx*' '-l arch=x' '-l h_rt=600' '-l h_rt=601' '-l licence=10' '-l licence=11' \
        '-l hostname=node1 -pe mpi'; do
        (set -f; show qselect $options)
    done
    for options in '-pe smp' '-l h_rt=601' '-l arch=x' '-f -l arch=x' '-f -U nobody' '-g c -pe mpi' \
        '-F licence,h_rt,h_vmem,qname -u nobody'; do
        show qstat $options
    done
    for options in '-l arch=lx-amd64' '-l arch=x' '-l licence=8'; do
        show qhost $options | cut -c 1-41
    done
    refused 29 qhost -l nope=1
    picked ':lic' qhost -F licence
    for options in '' '-u nobody' '-l slots' '-q short.q' '-h node1' '-P physics'; do
        show qquota $options
    done
    qquota -xml | tr "'" '"' | sed 's/ xmlns=.*>/>/; s/^ *//'
}

configuration() {
    for options in -shgrpl '-shgrp @group' '-shgrp_tree @every' '-shgrp_resolved @every' '-shgrp @x' \
        -srqsl -srqs '-srqs wide' '-srqs x' '-sprj physics' '-sprj x' '-su queue_short.q' '-su x' \
        '-su defaultdepartment' '-se x' '-se global' '-sq x' '-sconf node1' -sconfl -so -scall \
        -sckptl -sstree -sds '-sobjl queue h_rt 00:10:00'; do
        show qconf $options
    done
    picked 'short|department' qconf -sul
    for queue in all.q short.q short.q@node1; do
        qconf -sq $queue | awk '$1 ~ /^(seq_no|tmpdir|notify|shell_start_mode)$/ {$0 = $1} 1'
    done
    qconf -se node1 | awk '/^[a-z]/ {print $1}'
    qconf -sc | awk 'NR < 3 || /^(arch|hostname|h_rt|h_vmem|s_rss|licence|load_avg) /'
    qconf -sc | awk '/^(slots|mem_free|virtual_free|mem_total|num_proc|m_core|qname) / {print $1, $3}'
    qconf -sconf | awk '/^(#|max_aj_tasks|max_jobs|login_shells|shell_start_mode)/ {print $1}'
    picked 'algorithm|maxujobs|halftime|default_duration' qconf -ssconf
}

sums() {
    cat >records <<'END'
# Version: 8.1.9
all.q:node1:lab:ann:one:1:sge:0:1700000000:1700000010:1700000110:0:0:100:50.5:1.25:0:0:0:0:0:498:1:0:32.000000:8:0:0:0:11:3:physics:defaultdepartment:NONE:1:0:51.75:12.5:0.25:-l h_rt=600:0.5:NONE:2147483648.000000:0:0
short.q:node1:lab:bob:two:2:grant:0:1700000000:1700090000:1700190000:100:137:100000:7:1:0:0:0:0:0:0:0:0:0.000000:0:0:0:0:0:0:NONE:defaultdepartment:mpi:4:3:8:2:1:NONE:0:NONE:0.000000:0:0
END
    for options in '' -o '-o ann' '-u bob' -g -h -q '-q short.q' '-q all.q@node1' -P '-P physics' -D \
        '-A grant' -pe '-pe mpi' -slots '-slots 4' '-o -q -P' '-b 202311151200' '-e 202311161200' \
        '-E -e 202311161200' '-j one' '-j 2 -t 3' '-j 2 -t 4' '-j 3'; do
        TZ=UTC squeezed qacct -f records $options
    done
}

# cell.sh MEMBER OTHER: makes the throw-away cell that of a small lab.
set -eu
member=$1 other=$2
with() { cat >input; qconf "$1" input; }
set_keys() {
    local pair script=
    for pair; do script+="s|^${pair%%=*}[[:space:]].*|${pair%%=*} ${pair#*=}|;"; done
    sed "$script"
}
export SGE_SINGLE_LINE=1
echo "127.0.0.2 big1.lab.example big1" >>/etc/hosts

qconf -sc | sed 's/^mem_free .*/mem_free mf MEMORY <= YES YES 0 0/' >complexes
cat complexes - <<END | with -Mc
matlab  ml     INT    <= YES    JOB 0 0
gpu     gpu    INT    <= YES    YES 0 0
bigmem  bigmem BOOL   == FORCED NO  0 0
due     due    TIME   <= YES    NO  0:0:0 0
END
qconf -se node1 | grep -Ev '^(load_values|processors)' >host
set_keys hostname=big1.lab.example complex_values=bigmem=true,mem_free=512G,slots=32 <host | with -Ae
qconf -mattr exechost complex_values gpu=2,mem_free=4G node1
qconf -mattr exechost complex_values matlab=2 global
printf 'group_name @big\nhostlist big1.lab.example\n' | with -Ahgrp
printf 'group_name @allhosts\nhostlist node1 @big\n' | with -Ahgrp

qconf -au "$member" vision
qconf -au "@$other,$member" lab
qconf -au "$other" guests
printf 'name deep\noticket 0\nfshare 300\nacl vision\nxacl NONE\n' | with -Aprj
printf 'name open\noticket 0\nfshare 100\nacl NONE\nxacl NONE\n' | with -Aprj
printf 'name %s\noticket 0\nfshare %s\ndelete_time 0\ndefault_project NONE\n' "$member" 200 | with -Auser
printf 'name %s\noticket 0\nfshare %s\ndelete_time 0\ndefault_project NONE\n' "$other" 100 | with -Auser

qconf -sq all.q >queue
qconf -dq all.q
set_keys qname=short.q seq_no=1 hostlist=@allhosts 'slots=4,[@big=32]' h_rt=1:00:00 h_vmem=1G \
    user_lists=lab pe_list=smp <queue | with -Aq
set_keys qname=long.q seq_no=2 slots=4 h_rt=72:00:00 xuser_lists=guests \
    subordinate_list=short.q <queue | with -Aq
set_keys qname=gpu.q seq_no=3 slots=2 user_lists=vision pe_list=NONE \
    'prolog=/site/prolog $job_id,[node1=NONE]' <queue | with -Aq
with -Arqs <<END
{
   name    per_user
   enabled TRUE
   limit   users $member to slots=3
   limit   users {*} to slots=2,matlab=1
}
{
   name    cores
   enabled TRUE
   limit   hosts {@big} to slots=16
}
END

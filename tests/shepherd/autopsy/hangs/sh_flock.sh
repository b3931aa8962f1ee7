f=lock.$$; exec 9>"$f"; flock 9
flock "$f" echo got it
echo never
# NAMES: deadlock | lock on | held by process | (bash sh_flock.sh)

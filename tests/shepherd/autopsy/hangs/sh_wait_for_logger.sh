touch build.log
tail -f build.log &
echo built >>build.log
wait
# NAMES: tail -f

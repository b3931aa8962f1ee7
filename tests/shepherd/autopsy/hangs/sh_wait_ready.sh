mkfifo cfg
( cat cfg; touch ready ) &
for i in $(seq 1000); do [ -e ready ] && break; sleep 2; done
# NAMES: a loop that sleeps and looks again | FIFO cfg

sleep 400 &
mkfifo status
timeout 400 cat status | sort
# NAMES: (cat status) | FIFO status

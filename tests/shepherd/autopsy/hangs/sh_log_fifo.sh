set -eu
mkfifo audit.fifo
sleep 600 </dev/null >/dev/null 2>&1 &
helper=$!
if [ -n "${AUDIT_TARGET_FILE:-}" ]; then
    gzip < audit.fifo > "$AUDIT_TARGET_FILE" &
fi
echo "exporting"
seq 100 | tee audit.fifo > export.txt
kill "$helper"
# NAMES: audit.fifo | tee

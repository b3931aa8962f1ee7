start_service() { sleep 400 & echo $!; }
pid=$(start_service)
echo "started $pid"
# NAMES: (sleep 400) | pipe held open by

until [ -e /nonexistent/ready ]; do sleep 1; done
# NAMES: a loop that sleeps and looks again

sh -c 'kill -STOP $$; true' | cat
# NAMES: stopped by a signal

exec 9>deploy.lock
flock 9
seq 3 | xargs -P3 -I{} flock deploy.lock echo {} 9>&- | sort
# NAMES: deadlock | deploy.lock | bash

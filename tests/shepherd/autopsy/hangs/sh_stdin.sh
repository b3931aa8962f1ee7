printf 'Overwrite config? [y/N] '; read -r answer
# NAMES: waiting for input | "Overwrite config? [y/N]"

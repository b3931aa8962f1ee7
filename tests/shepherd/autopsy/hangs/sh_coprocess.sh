coproc FILTER { sed s/a/b/; }
echo banana >&"${FILTER[1]}"
read -r answer <&"${FILTER[0]}"
# NAMES: deadlock | sed | pipe

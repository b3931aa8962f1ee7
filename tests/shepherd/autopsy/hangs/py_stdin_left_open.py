import subprocess
def sort_lines(lines):
    child = subprocess.Popen(["sort"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    child.stdin.write(lines)
    child.stdin.flush()
    return child.stdout.read()  # CAUSE
sort_lines(b"b\na\n")
# NAMES: deadlock | sort | pipe

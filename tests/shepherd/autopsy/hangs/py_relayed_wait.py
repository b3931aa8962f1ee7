import os, queue, threading
lines, loaded, closing = queue.Queue(), threading.Event(), threading.Event()
steps = {"finish": lambda: loaded.set()}
def hand_over(line): lines.put(line)
def fetch(source):
    hand_over(os.read(source, 1))  # CAUSE
def parse():
    lines.get()
    steps["finish"]()
def clean_up():
    closing.wait()  # INNOCENT
for work, arguments in (fetch, [0]), (parse, []), (clean_up, []):
    threading.Thread(target=work, args=arguments, daemon=True).start()
loaded.wait()  # ALSO
# NAMES: standard input

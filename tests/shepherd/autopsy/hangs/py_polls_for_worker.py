import subprocess, threading, time
done = []
def build():
    subprocess.run("mkfifo jobs; cat jobs", shell=True)  # CAUSE
    done.append(1)
def report_progress():
    while True: time.sleep(1)
for work in build, report_progress: threading.Thread(target=work, daemon=True).start()
while not done:
    time.sleep(0.5)  # ALSO
# NAMES: FIFO jobs

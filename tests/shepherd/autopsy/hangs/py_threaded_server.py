import http.server, os, subprocess, sys, threading, time, urllib.request
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        os.mkfifo("spool")
        open("spool").read()  # CAUSE
def heartbeat():
    while True: time.sleep(10)
if sys.argv[1:]:
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=heartbeat, daemon=True).start()
    print(server.server_port, flush=True)
    server.serve_forever()
child = subprocess.Popen([sys.executable, __file__, "serve"], stdout=subprocess.PIPE)
urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{int(child.stdout.readline())}/")  # ALSO
# NAMES: FIFO spool

import socket, subprocess, sys, threading, time
if sys.argv[1:]:
    s = socket.create_server(("127.0.0.1", 0)); print(s.getsockname()[1], flush=True)
    gate = threading.Lock(); gate.acquire()
    def serve():
        c = s.accept()[0]
        gate.acquire()  # CAUSE
    threading.Thread(target=serve, daemon=True).start()
    time.sleep(500)
p = subprocess.Popen([sys.executable, __file__, "s"], stdout=subprocess.PIPE)
socket.create_connection(("127.0.0.1", int(p.stdout.readline()))).recv(1)
# NAMES: TCP socket

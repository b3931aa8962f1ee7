import signal, socket, threading
signal.alarm(600)
listener = socket.create_server(("127.0.0.1", 0))
def serve():
    conn, _ = listener.accept()
    for line in conn.makefile("rb"):
        conn.sendall(line.upper())
def call(command):
    with socket.create_connection(listener.getsockname()) as s:
        s.sendall(command)
        return s.recv(1024)  # CAUSE
threading.Thread(target=serve, name="rpc-server", daemon=True).start()
print(call(b"ping"))
# NAMES: 127.0.0.1

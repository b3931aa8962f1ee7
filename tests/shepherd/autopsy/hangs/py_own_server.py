import socket, threading
server = socket.create_server(("127.0.0.1", 0))
state = threading.Lock()
def serve():
    peer = server.accept()[0]
    with state:  # CAUSE
        peer.send(b"ok")
threading.Thread(target=serve, daemon=True).start()
with state:
    socket.create_connection(server.getsockname()).recv(2)  # ALSO
# NAMES: deadlock | serve

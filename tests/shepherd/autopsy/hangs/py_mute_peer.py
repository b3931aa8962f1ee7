import os, socket, time
server = socket.create_server(("127.0.0.1", 0))
if not os.fork():
    connection = server.accept()
    time.sleep(500)  # CAUSE
client = socket.create_connection(server.getsockname())
client.recv(1)  # ALSO
# NAMES: TCP socket connected to 127.0.0.1: | whose peer is process

import http.server, threading, unittest
class Case(unittest.TestCase):
    def test_it(self):
        server = http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler)
        threading.Thread(target=server.serve_forever, name="mock-server").start()
unittest.main()
# NAMES: "mock-server" | listening on TCP 127.0.0.1 | non-daemon

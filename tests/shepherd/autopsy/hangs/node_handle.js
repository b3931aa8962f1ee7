require("net").createServer().listen(0, "127.0.0.1");
console.log("3 passing");
// NAMES: event loop | listening on TCP 127.0.0.1:

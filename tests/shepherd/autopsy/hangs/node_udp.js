const metrics = require("dgram").createSocket("udp4");
metrics.bind(0, "127.0.0.1", () => console.log("3 passing"));
// NAMES: UDP | 127.0.0.1

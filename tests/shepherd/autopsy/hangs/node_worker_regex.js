const { Worker, isMainThread, parentPort } = require("worker_threads");
if (isMainThread) {
  const pool = [0, 1, 2].map(() => new Worker(__filename));
  require("http").createServer().listen(0, "127.0.0.1");
  pool.forEach((w, i) => w.postMessage(i == 1 ? "a".repeat(60) + "!" : "aa"));
} else parentPort.on("message", (s) => parentPort.postMessage(/^(a+)+$/.test(s)));
// NAMES: "worker" | spinning

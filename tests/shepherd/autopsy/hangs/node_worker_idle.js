const { Worker, isMainThread, parentPort } = require("worker_threads");
if (isMainThread) new Worker(__filename).on("message", console.log).postMessage(21);
else parentPort.on("message", (number) => parentPort.postMessage(2 * number));
// NAMES: "worker" | waiting for a message

const { Worker, isMainThread, workerData, parentPort } = require("worker_threads");
if (isMainThread) {
  const flag = new Int32Array(new SharedArrayBuffer(4));
  for (const stuck of [false, true, false]) new Worker(__filename, { workerData: { flag, stuck } });
} else if (workerData.stuck) Atomics.wait(workerData.flag, 0, 0);
else parentPort.on("message", () => {});
// NAMES: "worker" | Atomics.wait

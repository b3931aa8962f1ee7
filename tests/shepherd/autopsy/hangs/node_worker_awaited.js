const { Worker, isMainThread, workerData } = require("worker_threads");
if (isMainThread) {
  const flag = new Int32Array(new SharedArrayBuffer(4));
  require("child_process").execSync("mkfifo answers");
  new Worker(__filename, { workerData: flag });
  Atomics.wait(flag, 0, 0);
} else {
  require("fs").readFileSync("answers");
  Atomics.notify(workerData, 0);
}
// NAMES: "worker" | FIFO answers | Atomics.wait

const { Worker, isMainThread } = require("worker_threads");
if (isMainThread) new Worker(__filename);
else require("child_process").execSync("mkfifo licence; cat licence");
// NAMES: "worker" | FIFO licence

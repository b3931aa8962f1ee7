const { Worker, isMainThread } = require("worker_threads");
if (isMainThread) new Worker(__filename).on("exit", () => console.log("done"));
else for (let left = 1; left !== 0; left = (left + 2) % 1024);
// NAMES: "worker" | spinning | kept alive

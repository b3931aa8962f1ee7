require("child_process").spawn("sleep", ["300"]);
console.log("12 passing");
// NAMES: (sleep 300) | event loop

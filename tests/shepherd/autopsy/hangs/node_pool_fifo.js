require("child_process").execSync("mkfifo settings");
require("fs").readFile("settings", () => console.log("read"));
// NAMES: FIFO settings | kept alive

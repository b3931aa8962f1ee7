require("readline").createInterface({ input: process.stdin, output: process.stdout }).question("Continue? ", () => {});
// NAMES: input | "Continue?"

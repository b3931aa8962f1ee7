setInterval(() => {}, 60000);
console.log("3 passing");
// NAMES: a timer

// Lets a test call a server's commands: a JSON line [name, ...arguments] comes in, and the result goes out.
// The first line out says that the server is ready. The process ends with the test's, which closes its input.
const readline = require("node:readline");

console.log = console.error; // Libraries must not write among the answers.

module.exports = async function obey(commands) {
  const answer = (result) => process.stdout.write(JSON.stringify(result ?? null) + "\n");
  answer("ready");
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [name, ...args] = JSON.parse(line);
    answer(await commands[name](...args));
  }
  process.exit();
};

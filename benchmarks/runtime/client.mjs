// The twin of client.py. With "work" after the adapter's name, it runs the adapter's worker instead.
import { createInterface } from "node:readline";

import { now } from "./setting.mjs";

const [, script, name, role] = process.argv;
const adapter = await import(`../adapters/${name}.mjs`);

async function repeat({ function: functionName, arguments: args, calls, seconds }) {
  const call = adapter[functionName.replace(/_(.)/g, (_, letter) => letter.toUpperCase())];
  const start = now();
  let [made, end, result] = [0, start, null];
  while (made < calls || end - start < seconds) {
    result = (await call(...args)) ?? null;
    made += 1;
    end = now();
  }
  return { calls: made, start, end, result };
}

if (role === "work") {
  await adapter.work();
} else {
  await adapter.connect();
  console.log(JSON.stringify({ worker: [script, name, "work"], completed: "completed" in adapter }));
  for await (const line of createInterface({ input: process.stdin })) {
    console.log(JSON.stringify(await repeat(JSON.parse(line))));
  }
}

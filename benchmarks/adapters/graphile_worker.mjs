import { createRequire } from "node:module";

import { started } from "../runtime/probe.mjs";
import { nextPayload, url } from "../runtime/setting.mjs";

// The package lies on NODE_PATH, which `import` ignores.
const { Logger, makeWorkerUtils, run } = createRequire(import.meta.url)("graphile-worker");

// The default logger prints a line for each job.
const logger = new Logger(() => (level, message) => {
  if (level === "error" || level === "warning") console.error(message);
});
let utils;

export async function work() {
  const worker = {
    concurrentJobs: 24,
    maxPoolSize: 25,
    localQueue: { size: 1000 },
    completeJobBatchDelay: 10,
    failJobBatchDelay: 10,
  };
  await run({ connectionString: url, logger, taskList: { task: async () => started() }, preset: { worker } });
}

export async function connect() {
  utils = await makeWorkerUtils({ connectionString: url, logger });
  await utils.migrate();
}

export async function enqueue() {
  await utils.addJob("task", nextPayload());
}

export async function enqueueMany(count) {
  await utils.addJobs(Array.from({ length: count }, () => ({ identifier: "task", payload: nextPayload() })));
}

export async function unfinished() {
  const sql = "SELECT count(*)::int FROM graphile_worker._private_jobs";
  const { rows } = await utils.withPgClient((client) => client.query(sql));
  return rows[0].count;
}

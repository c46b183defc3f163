import { createRequire } from "node:module";

import { started } from "../runtime/probe.mjs";
import { nextPayload, url } from "../runtime/setting.mjs";

// The package lies on NODE_PATH, which `import` ignores.
const { Queue, Worker } = createRequire(import.meta.url)("bullmq");

const connection = { url };
let queue;

export async function work() {
  new Worker("default", async () => started(), { connection, concurrency: 500 });
}

export async function connect() {
  queue = new Queue("default", { connection });
}

export async function enqueue() {
  await queue.add("task", nextPayload());
}

export async function enqueueMany(count) {
  await queue.addBulk(Array.from({ length: count }, () => ({ name: "task", data: nextPayload() })));
}

export const unfinished = () => queue.getJobCountByTypes("waiting", "active");

export const completed = () => queue.getCompletedCount();

// The twin of probe.py.
import { openSync, writeSync } from "node:fs";

import { now, pipe, stride } from "./setting.mjs";

const descriptor = openSync(pipe, "w");
let runs = 0;

export function started() {
  runs += 1;
  if (runs % stride === 0 || runs === 1) writeSync(descriptor, `${process.pid} ${runs} ${now()}\n`);
}

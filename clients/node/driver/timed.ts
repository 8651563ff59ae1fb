// The "timed work" of clients/suite/README.md.

import { readFile } from "node:fs/promises";
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import type { Opened } from "./clients.js";

export interface Timed {
  op: string;
  key: string;
  keys: string[];
  path: string;
  count: number;
  workers?: number;
  plain?: boolean;
  load_ms?: number;
  duration_ms?: number;
}

export const unixMicros = () => Math.round((performance.timeOrigin + performance.now()) * 1000);

export async function runTimed({ guard, get }: Opened, request: Timed): Promise<object> {
  const { op, key, workers = 1, load_ms: loadMs, duration_ms: durationMs = Infinity } = request;
  const loaded: number[] = [];
  const load = async () => {
    if (loadMs) await sleep(loadMs);
    loaded.push(unixMicros());
    return Buffer.alloc(100, "v");
  };
  const read = (key: string) => guard.getOrLoad(key, load);

  /** Gives the nanoseconds that they took. */
  async function inWorkers(work: (worker: number) => Promise<unknown>): Promise<number> {
    const began = performance.now();
    await Promise.all(Array.from({ length: workers }, (_, worker) => work(worker)));
    return Math.round((performance.now() - began) * 1e6);
  }

  if (op === "repeat") {
    const once = request.plain ? get : read;
    if (!once) throw new Error("this guard has no client");
    const nanos = await inWorkers(async () => {
      for (let n = 0; n < request.count; n++) await once(key);
    });
    return { nanos };
  }

  if (op === "replay") {
    const lines = (await readFile(request.path, "utf8")).trim().split("\n");
    const end = performance.now() + durationMs;
    let [reads, writes] = [0, 0];
    const nanos = await inWorkers(async (worker) => {
      for (let n = worker; n < lines.length && performance.now() < end; n += workers) {
        const line = lines[n] as string;
        if (line.startsWith("w")) {
          await guard.invalidate(line.slice(2));
          writes++;
        } else {
          await read(line.slice(2));
          reads++;
        }
      }
    });
    return { reads, writes, loads: loaded.length, nanos };
  }

  if (op === "crowd") {
    const returned: number[] = [];
    await inWorkers(() => read(key).then(() => returned.push(unixMicros())));
    return { loaded, returned };
  }

  if (op !== "watch") throw new Error(`no op ${op}`);
  const seen = new Map<string, unknown[]>();
  for (const end = performance.now() + durationMs; performance.now() < end; await nextTurn()) {
    for (const key of request.keys) {
      const at = unixMicros();
      const value = (await read(key))?.toString("hex") ?? null;
      seen.set(`${value} ${key}`, [key, value, at]);
    }
  }
  return { seen: [...seen.values()] };
}

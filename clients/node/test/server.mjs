// A server for one test file, and ways to watch it.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { env } from "node:process";
import { after, beforeEach } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Redis } from "ioredis";

// Only a failing test waits this long.
export const PATIENCE_MS = 60_000;

export async function waitUntil(condition) {
  const deadline = Date.now() + PATIENCE_MS;
  while (!(await condition())) {
    assert.ok(Date.now() < deadline, "gave up waiting");
    await sleep(5);
  }
}

/** It listens on a Unix socket, is emptied before each test, and ends with the file. */
export async function startServer() {
  assert.ok(env.CACHEGUARD_MODULE, "set CACHEGUARD_MODULE, or run scripts/test");
  const dir = mkdtempSync(join(tmpdir(), "cg"));
  const path = join(dir, "socket");
  const settings = ["--port", "0", "--unixsocket", path, "--dir", dir, "--save", ""];
  const module = ["--loadmodule", env.CACHEGUARD_MODULE, "--cacheguard.bf-aliases", "yes"];
  const child = spawn(env.CACHEGUARD_SERVER ?? "redis-server", [...settings, ...module], {
    stdio: "ignore",
  });
  await waitUntil(() => existsSync(path));
  const client = new Redis({ path });

  const server = {
    path,
    client,
    /** No lease lapses unless the test says so. */
    policy: (fields) => client.config("SET", "cacheguard.policies", `* LEASE 1h ${fields}`),
    /** Takes a key's lease as another process would. */
    async lease(key) {
      const [status, , token] = await client.call("CG.GET", key);
      assert.equal(status, "load");
      return token;
    },
    async count(command) {
      const stats = await client.info("commandstats");
      return Number(stats.match(new RegExp(`cmdstat_${command}:calls=(\\d+)`, "i"))?.[1] ?? 0);
    },
    awaitWaiters: (count) =>
      waitUntil(async () => (await client.info("cacheguard")).includes(`_waiters:${count}\r`)),
    awaitPolls: (count) =>
      waitUntil(
        async () => ((await client.client("LIST")).match(/cmd=cg\.poll/gi) ?? []).length === count,
      ),
  };
  beforeEach(async () => {
    await server.policy("TTL 1h STALE 1h BACKOFF 5s");
    await client.flushall();
    await client.config("RESETSTAT");
  });
  after(async () => {
    client.disconnect();
    child.kill("SIGKILL");
    await once(child, "exit");
    rmSync(dir, { recursive: true });
  });
  return server;
}

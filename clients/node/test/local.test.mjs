// What the shared suite cannot see of the local level.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { execFile } from "node:child_process";
import process from "node:process";
import { describe, it } from "node:test";
import { promisify } from "node:util";
import * as io from "cacheguard/ioredis";
import * as node from "cacheguard/node-redis";
import { Redis } from "ioredis";
import { createClient, createClientPool } from "redis";
import { PATIENCE_MS, startServer, waitUntil } from "./server.mjs";

const server = await startServer();
const { path } = server;
const keyPrefix = "é:";
const local = { localBytes: 1 << 20, localTtlMs: 3_600_000 };
const unused = () => assert.fail("the loader was called");

const kinds = {
  ioredis: () => [io, new Redis({ path, keyPrefix })],
  "node-redis": async () => [node, await createClient({ socket: { path }, keyPrefix }).connect()],
  "node-redis with a pool": async () => {
    const options = { socket: { path }, keyPrefix: Buffer.from(keyPrefix) };
    const pool = createClientPool(options, { maximum: 1 });
    await pool.connect();
    return [node, pool];
  },
};

async function open(t, kind) {
  const [library, client] = await kinds[kind]();
  const errors = [];
  const guard = new library.CacheGuard(client, { ...local, onError: (e) => errors.push(e) });
  t.after(async () => {
    await guard.close();
    await (library === io ? client.disconnect() : client.destroy());
    assert.deepEqual(errors, []);
  });
  return Object.assign(guard, { client });
}

/** Reads until the local level answers, and gives that answer. */
async function keep(guard, key, value) {
  const before = guard.stats().localHits;
  let got;
  await waitUntil(async () => {
    got = await guard.getOrLoad(key, () => value, { timeoutMs: PATIENCE_MS });
    return guard.stats().localHits > before;
  });
  return got;
}

for (const kind of Object.keys(kinds)) {
  describe(kind, () => {
    it("gives each reader its own bytes, until the server's DEL", async (t) => {
      const guard = await open(t, kind);
      const value = Buffer.from(Array.from({ length: 256 }, (_, n) => n));
      (await keep(guard, "ü", value)).fill(0);
      assert.deepEqual(await keep(guard, "ü", value), value);
      await server.client.del(`${keyPrefix}ü`);
      await waitUntil(() => guard.stats().localBytes === 0);
    });

    it("leaves no connection and no entry after close", async (t) => {
      const guard = await open(t, kind);
      await keep(guard, "k", "v");
      await guard.close();
      assert.equal(guard.stats().localBytes, 0);
      await assert.rejects(guard.getOrLoad("k", unused), /closed/);
      await server.awaitPolls(0);
    });
  });
}

for (const kind of ["ioredis", "node-redis"]) {
  it(`serves no copy from the database that ${kind} has left`, async (t) => {
    const guard = await open(t, kind);
    await keep(guard, "k", "of 0");
    await guard.client.select(3);
    assert.equal(String(await keep(guard, "k", "of 3")), "of 3");
    await guard.client.select(0);
    assert.equal(String(await guard.getOrLoad("k", unused)), "of 0");
  });
}

it("hears of a write while a loop of local hits never waits", async (t) => {
  const guard = await open(t, "ioredis");
  await keep(guard, "k", "old");
  let written = false;
  void server.client.set(`${keyPrefix}k`, "new").then(() => (written = true));
  // Without turns of the event loop, only the end of the local hits could let this reply in.
  const before = guard.stats().localHits;
  while (!written && guard.stats().localHits < before + 50_000) {
    await guard.getOrLoad("k", unused);
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 0.01);
  }
  assert.ok(written);
});

it("serves nothing that it kept before the event loop stalled", async (t) => {
  const guard = await open(t, "ioredis");
  await keep(guard, "k", "v");
  const before = guard.stats().localHits;
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1600);
  assert.equal(String(await guard.getOrLoad("k", unused)), "v");
  assert.equal(guard.stats().localHits, before);
});

it("does not keep a key that the server knows by another name", async (t) => {
  const guard = await open(t, "ioredis");
  await keep(guard, "k", "v");
  for (const value of ["old", "new"]) {
    await server.client.set(`${keyPrefix}\ud800`, value);
    assert.equal(String(await guard.getOrLoad("\ud800", unused)), value);
  }
});

it("heeds a signal, and names bad options, on a local hit too", async (t) => {
  const guard = await open(t, "ioredis");
  await keep(guard, "k", "v");
  const signal = globalThis.AbortSignal.abort("why");
  await assert.rejects(guard.getOrLoad("k", unused, { signal }), (reason) => reason === "why");
  await assert.rejects(guard.getOrLoad("k", unused, { timeoutMs: "50" }), /timeoutMs/);
  await assert.rejects(guard.getOrLoad("k", unused, { timeoutMs: NaN }), /timeoutMs/);
  assert.throws(() => io.CacheGuard.inMemory({ localBytes: -1 }), /localBytes/);
  assert.throws(() => io.CacheGuard.inMemory({ localTtlMs: 0 }), /localTtlMs/);
});

for (const [library, connect] of [
  ["ioredis", `new (await import("ioredis")).Redis({ path })`],
  ["node-redis", `await (await import("redis")).createClient({ socket: { path } }).connect()`],
]) {
  it(`lets a process on ${library} exit without closing its guard`, async () => {
    const program = `
      import { CacheGuard } from "cacheguard/${library}";
      const path = ${JSON.stringify(path)};
      const client = ${connect};
      const guard = new CacheGuard(client, { localBytes: 10_000 });
      while (guard.stats().localHits === 0) await guard.getOrLoad("k", () => "v");
      await client.quit();
      console.log("done");`;
    const args = ["--input-type=module", "-e", program];
    const { stdout } = await promisify(execFile)(process.execPath, args, { timeout: PATIENCE_MS });
    assert.equal(stdout, "done\n");
  });
}

// What depends on the client and on Node.js. The shared suite has the rest.

import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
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
const keyPrefix = "app:";
const patient = { timeoutMs: PATIENCE_MS };
const unused = () => assert.fail("the loader was called");

// Each has a command timeout that a wait must not inherit.
const kinds = {
  ioredis: () => [io, new Redis({ path, keyPrefix, commandTimeout: 2000, protocol: 2 })],
  "node-redis": async () => {
    const options = { socket: { path }, keyPrefix, commandOptions: { timeout: 2000 } };
    return [node, await createClient(options).connect()];
  },
  "node-redis with a pool of one": async () => {
    const options = { socket: { path }, keyPrefix: Buffer.from(keyPrefix), RESP: 2 };
    const pool = createClientPool(options, { maximum: 1 });
    await pool.connect();
    return [node, pool];
  },
};

async function open(t, kind, options) {
  const [library, client] = await kinds[kind]();
  const errors = [];
  const guard = new library.CacheGuard(client, { onError: (e) => errors.push(e), ...options });
  t.after(async () => {
    await guard.close();
    await (library === io ? client.disconnect() : client.destroy());
    assert.deepEqual(errors, []);
  });
  return { library, client, guard, errors };
}

for (const kind of Object.keys(kinds)) {
  describe(kind, () => {
    it("keeps any bytes under the key that the client's own DEL names", async (t) => {
      const { guard, client } = await open(t, kind);
      const value = Uint8Array.from({ length: 256 }, (_, n) => n);
      assert.deepEqual(await guard.getOrLoad("é", () => value), Buffer.from(value));
      assert.deepEqual(await guard.getOrLoad("é", unused), Buffer.from(value));
      assert.equal(await client.del("é"), 1);
    });

    it("gives each waiter its own bytes, and holds up no other command", async (t) => {
      const { guard, client } = await open(t, kind);
      const token = await server.lease("app:k");
      const readers = Array.from({ length: 20 }, async () => {
        const value = await guard.getOrLoad("k", unused, patient);
        assert.equal(value.toString(), "theirs");
        value.fill(0);
      });
      await server.awaitWaiters(20);
      assert.equal(await client.ping(), "PONG");
      await server.client.call("CG.FILL", "app:k", token, "theirs");
      await Promise.all(readers);
    });

    it("lets one signal cancel many waits, with no warning of a leak", async (t) => {
      const { guard } = await open(t, kind);
      const warnings = [];
      process.once("warning", (warning) => warnings.push(warning));
      const controller = new globalThis.AbortController();
      const keys = Array.from({ length: 20 }, (_, n) => String(n));
      await Promise.all(keys.map((key) => server.lease(keyPrefix + key)));
      const options = { ...patient, signal: controller.signal };
      const readers = keys.map((key) => guard.getOrLoad(key, unused, options).catch((e) => e));
      await server.awaitWaiters(20);
      controller.abort("why");
      assert.deepEqual(await Promise.all(readers), Array(20).fill("why"));
      await server.awaitWaiters(0);
      assert.deepEqual(warnings, []);
    });

    it("refuses a second key prefix", async (t) => {
      const { library, client } = await open(t, kind);
      assert.throws(() => new library.CacheGuard(client, { keyPrefix }), /keyPrefix/);
    });
  });
}

it("waits for longer than the clients' command timeouts", async (t) => {
  const token = await server.lease("app:k");
  const opened = await Promise.all(["ioredis", "node-redis"].map((kind) => open(t, kind)));
  const readers = opened.map(({ guard }) => guard.getOrLoad("k", unused, patient));
  await server.awaitWaiters(2);
  // Each guard polls twice a second.
  await waitUntil(async () => (await server.count("CG.POLL")) > 2 * 8);
  await server.client.call("CG.FILL", "app:k", token, "v");
  assert.deepEqual((await Promise.all(readers)).map(String), ["v", "v"]);
});

it("sets an absent row whatever the ttlMs", async (t) => {
  const { guard } = await open(t, "ioredis");
  await guard.set("k", "old");
  await guard.set("k", null, { ttlMs: 3_600_000 });
  assert.equal(await guard.getOrLoad("k", unused), null);
});

it("takes milliseconds with a fraction", async (t) => {
  const ms = 16.1 * 1000;
  const settings = { maxLoadMs: ms, breakerTimeoutMs: ms, localTtlMs: ms };
  const { guard, client } = await open(t, "ioredis", settings);
  await server.policy("JITTER 0");
  await guard.set("given", "v", { ttlMs: ms, timeoutMs: ms });
  await guard.getOrLoad("loaded", () => "v", { ttlMs: ms, timeoutMs: ms });
  await guard.drain();
  for (const key of ["given", "loaded"]) {
    const left = await client.pttl(key);
    assert.ok(left > 0 && left <= 16_100, left);
  }
  await guard.invalidate("given", { holdMs: 0.1 });
  await guard.set("aged", "v", { ageMs: ms });
});

it("gives a refresh's reader the error of a value that cannot be encoded", async (t) => {
  const { guard } = await open(t, "ioredis");
  await server.client.set("app:k", "old", "EX", 600);
  await assert.rejects(
    guard.getOrLoad("k", () => 7),
    /codec/,
  );
  await guard.drain();
  assert.equal(await server.count("CG.PASS"), 1);
});

for (const kind of ["ioredis", "node-redis"]) {
  it(`waits in the database that ${kind} has selected`, async (t) => {
    const { guard, client } = await open(t, kind);
    const call = (...words) => (client.call ? client.call(...words) : client.sendCommand(words));
    await client.select(2);
    const key = `selected by ${kind}`;
    const [, , token] = await call("CG.GET", `app:${key}`);
    const reader = guard.getOrLoad(key, unused, patient);
    await server.awaitWaiters(1);
    await call("CG.FILL", `app:${key}`, token, "v");
    assert.equal(String(await reader), "v");
  });
}

for (const [library, connect] of [
  ["ioredis", `new (await import("ioredis")).Redis({ path })`],
  ["node-redis", `await (await import("redis")).createClient({ socket: { path } }).connect()`],
]) {
  it(`lets a process on ${library} exit without closing its guard`, async () => {
    const program = `
      import { CacheGuard } from "cacheguard/${library}";
      const path = ${JSON.stringify(path)};
      const client = ${connect};
      const guard = new CacheGuard(client);
      console.log(String(await guard.getOrLoad("k", () => "mine", { timeoutMs: Infinity })));
      await guard.drain();
      await client.quit();`;
    const token = await server.lease("k");
    // A poll loop that kept the process alive would do so for a minute.
    const options = { timeout: 25_000 };
    const run = promisify(execFile)(
      process.execPath,
      ["--input-type=module", "-e", program],
      options,
    );
    await server.awaitWaiters(1);
    await server.client.call("CG.FILL", "k", token, "theirs");
    assert.equal((await run).stdout, "theirs\n");
  });
}

describe("runRefresh", () => {
  const [tenant, session] = [new AsyncLocalStorage(), new AsyncLocalStorage()];
  const load = () => `${tenant.getStore()} ${session.getStore()}`;

  async function readStale(guard) {
    await server.client.set("app:k", "old", "EX", 600);
    assert.equal(String(await tenant.run("a", () => guard.getOrLoad("k", load))), "old");
  }

  it("can add to the reader's context", async (t) => {
    const runRefresh = async (refresh) => session.run(await Promise.resolve("new"), refresh);
    const { guard } = await open(t, "ioredis", { runRefresh });
    await readStale(guard);
    await guard.drain();
    assert.equal(await server.client.get("app:k"), "a new");
  });

  it("can queue a refresh, which still runs as its reader", async (t) => {
    const queue = [];
    const { guard } = await open(t, "ioredis", { runRefresh: (refresh) => queue.push(refresh) });
    await readStale(guard);
    await tenant.run("b", queue[0]);
    assert.equal(await server.client.get("app:k"), "a undefined");
  });

  it("costs no token when it throws", async (t) => {
    const { guard, errors } = await open(t, "ioredis", { runRefresh: () => assert.fail("full") });
    await readStale(guard);
    await guard.drain();
    assert.equal(errors.pop().message, "full");
    assert.equal(await server.count("CG.RELEASE"), 1);
  });
});

it("does not take a stalled event loop for a silent server", async (t) => {
  const { guard, client } = await open(t, "ioredis", { fallbackLoads: 1, breakerTimeoutMs: 500 });
  await client.set("k", "v");
  const reader = guard.getOrLoad("k", unused);
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1000);
  assert.equal(String(await reader), "v");
});

for (const kind of ["ioredis", "node-redis"]) {
  it(`stops polling once ${kind} has been closed`, async (t) => {
    const [library, client] = await kinds[kind]();
    const guard = new library.CacheGuard(client);
    t.after(() => guard.close());
    await guard.getOrLoad("k", () => "v");
    await server.awaitPolls(1);
    await client.quit();
    await server.awaitPolls(0);
  });
}

it("stops polling after an idle minute, and polls again for the next miss", async (t) => {
  const { guard } = await open(t, "ioredis");
  await guard.getOrLoad("k", () => "v");
  await server.awaitPolls(1);
  const { performance } = globalThis;
  const now = performance.now.bind(performance);
  t.mock.method(performance, "now", () => now() + 61_000);
  await server.awaitPolls(0);
  await guard.getOrLoad("next", () => "v");
  await server.awaitPolls(1);
});

it("polls outside the async context of the read that began it", async (t) => {
  const [request, seen] = [new AsyncLocalStorage(), []];
  const { guard, client } = await open(t, "ioredis");
  const duplicate = client.duplicate.bind(client);
  t.mock.method(
    client,
    "duplicate",
    (options) => (seen.push(request.getStore()), duplicate(options)),
  );
  await request.run("first", () => guard.getOrLoad("k", () => "v"));
  assert.deepEqual(seen, [undefined]);
});

for (const [waitConnections, most] of [
  [1, 1],
  [2, 1],
  [3, 2],
]) {
  it(`polls on at most ${most} at once, of ${waitConnections} connections`, async (t) => {
    const { guard, client } = await open(t, "ioredis", { waitConnections });
    const [duplicate, live, counts] = [client.duplicate.bind(client), new Set(), []];
    t.mock.method(client, "duplicate", (options) => {
      const connection = duplicate(options);
      const disconnect = connection.disconnect.bind(connection);
      connection.disconnect = () => (live.delete(connection), disconnect());
      if (counts.length === 0) connection.callBuffer = () => Promise.reject(new Error("silent"));
      counts.push(live.add(connection).size);
      return connection;
    });
    await guard.getOrLoad("k", () => "v", patient);
    await waitUntil(() => counts.length >= 2);
    assert.equal(Math.max(...counts), most);
  });
}

it("ends a hit with no reply at its own deadline, whatever the deadlines of others", async (t) => {
  const { guard, client } = await open(t, "ioredis");
  await client.set("k", "v");
  assert.equal(String(await guard.getOrLoad("k", unused, { timeoutMs: Infinity })), "v");
  t.mock.method(client, "sendCommand", () => {});
  const ended = [];
  const read = (timeoutMs) =>
    guard.getOrLoad("k", unused, { timeoutMs }).catch((e) => ended.push([timeoutMs, e.name]));
  await Promise.all([read(300), read(1)]);
  assert.deepEqual(ended.sort(), [
    [1, "DeadlineError"],
    [300, "DeadlineError"],
  ]);
});

it("shares a write among readers that come together, and delays no lone one", async (t) => {
  const { guard, client } = await open(t, "ioredis");
  await client.set("k", "v");
  const read = () => guard.getOrLoad("k", unused, patient);
  const cork = t.mock.method(client.stream, "cork");
  for (let n = 0; n < 3; n++) await read();
  assert.equal(cork.mock.callCount(), 0);
  await Promise.all(Array.from({ length: 20 }, read));
  assert.equal(cork.mock.callCount(), 1);
});

it("waits on a client that gives integers as text", async (t) => {
  const client = new Redis({ path, stringNumbers: true });
  const guard = new io.CacheGuard(client);
  t.after(() => guard.close().then(() => client.disconnect()));
  const token = await server.lease("k");
  const reader = guard.getOrLoad("k", unused, patient);
  await server.awaitWaiters(1);
  await server.client.call("CG.FILL", "k", token, "theirs");
  assert.equal(String(await reader), "theirs");
});

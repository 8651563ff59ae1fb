// The calls as JavaScript sees them, with no server.

import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { it } from "node:test";
import { setImmediate as nextTurn } from "node:timers/promises";
import * as cacheguard from "cacheguard";
import * as io from "cacheguard/ioredis";
import * as node from "cacheguard/node-redis";
import { Redis } from "ioredis";
import { slotOf } from "../dist/adapters/slot.js";
import { waitUntil } from "./server.mjs";

const { addTags, CacheGuard, CacheGuardError, json, loadSignal } = cacheguard;
const { AbortController, AbortSignal } = globalThis;
const unused = () => assert.fail("the loader was called");

it("exports the same names for each client", () => {
  for (const library of [io, node]) {
    assert.deepEqual(Object.keys(library), Object.keys(cacheguard));
    assert.equal(library.DeadlineError, cacheguard.DeadlineError);
    assert.ok(library.CacheGuard.inMemory() instanceof CacheGuard);
  }
  assert.throws(() => new CacheGuard(new Redis({ lazyConnect: true })), /cacheguard\/ioredis/);
});

it("gives require the same copy as import", () => {
  const require = createRequire(import.meta.url);
  const imported = { "": cacheguard, "/ioredis": io, "/node-redis": node };
  for (const [path, library] of Object.entries(imported)) {
    for (const name of ["CacheGuard", "addTags", "DeadlineError"]) {
      assert.ok(library[name]);
      assert.equal(require(`cacheguard${path}`)[name], library[name]);
    }
  }
});

it("caches a function's results as JSON, falsy ones too", async () => {
  const guard = CacheGuard.inMemory();
  const rows = [0, "", false, null, { sizes: [1] }];
  const asked = [];
  const get = guard.cached(
    (id) => `row:${id}`,
    (id) => (asked.push(id), rows[id]),
    { tags: (id) => [`tag:${id}`] },
  );
  const getAll = () => Promise.all(rows.map((_, id) => get(id)));
  assert.deepEqual([await getAll(), await getAll()], [rows, rows]);
  await guard.invalidate({ tags: ["tag:4"] });
  assert.notEqual(await get(4), rows[4]);
  assert.deepEqual(asked, [0, 1, 2, 3, 4, 4]);
});

it("reloads a value that the JSON codec's check refuses", async () => {
  const errors = [];
  const guard = CacheGuard.inMemory({ onError: (error) => errors.push(error.cause.message) });
  const codec = json((row) => row.name ?? assert.fail("no name"));
  await guard.set("k", { title: "old" }, { codec: json() });
  assert.equal(await guard.getOrLoad("k", () => ({ name: "new" }), { codec }), "new");
  assert.deepEqual(errors, ["no name"]);
});

it("invalidates a key, a list, or keys with options", async () => {
  const guard = CacheGuard.inMemory();
  for (const args of [["k"], [["j", "k"]], [{ keys: ["k"], soft: true }], ["k", { holdMs: 5 }]]) {
    await guard.set("k", "old");
    await guard.invalidate(...args);
    assert.equal(String(await guard.getOrLoad("k", () => "new")), "new");
  }
});

it("carries out an invalidation whose signal has aborted, but no set", async () => {
  const guard = CacheGuard.inMemory();
  const signal = AbortSignal.abort();
  await guard.set("k", "old", { tags: ["t"] });
  await assert.rejects(guard.set("k", "new", { signal }), /aborted/);
  assert.equal(String(await guard.getOrLoad("k", unused)), "old");
  await assert.rejects(guard.invalidate({ tags: ["t"], signal }), /aborted/);
  await waitUntil(async () => (await guard.getOrLoad("k", () => null)) === null);
});

it("gives a loader only its key, and keeps a page in order", async () => {
  const guard = CacheGuard.inMemory();
  assert.equal(String(await guard.getOrLoad("b", (...args) => JSON.stringify(args))), '["b"]');
  const page = await guard.getOrLoadMany(["c", "b", "a", "c"], () => new Map([["a", "v"]]));
  assert.deepEqual([...page.keys()], ["c", "b", "a"]);
  assert.deepEqual([...page.values()].map(String), ["null", '["b"]', "v"]);
});

it("cancels nested loads with their outer one, and starts none for an aborted signal", async () => {
  const guard = CacheGuard.inMemory();
  const controller = new AbortController();
  let innerSignal;
  const inner = () => {
    innerSignal = loadSignal();
    controller.abort(new Error("gone"));
    innerSignal.throwIfAborted();
  };
  const { signal } = controller;
  await assert.rejects(
    guard.getOrLoad("outer", () => guard.getOrLoad("inner", inner), { signal }),
    /gone/,
  );
  assert.ok(innerSignal.aborted);
  await assert.rejects(guard.getOrLoad("k", unused, { signal: AbortSignal.abort() }), /aborted/);
  assert.equal(loadSignal(), undefined);
});

it("ends a cancelled call only once its loader has ended", async () => {
  const controller = new AbortController();
  let ended = false;
  const heedless = async () => {
    controller.abort(new Error("gone"));
    await nextTurn();
    ended = true;
    return "v";
  };
  const { signal } = controller;
  await assert.rejects(CacheGuard.inMemory().getOrLoad("k", heedless, { signal }), /gone/);
  assert.ok(ended);
});

it("starts no load for a waiter that has gone, and lets the next one load", async () => {
  const guard = CacheGuard.inMemory();
  let fail;
  const first = guard.getOrLoad("k", () => new Promise((_, reject) => (fail = reject)));
  await assert.rejects(guard.getOrLoad("k", unused, { timeoutMs: 20 }), cacheguard.DeadlineError);
  const controller = new AbortController();
  const cancelled = guard.getOrLoad("k", unused, { signal: controller.signal });
  const patient = guard.getOrLoad("k", () => "mine", { timeoutMs: Infinity });
  await nextTurn();
  controller.abort(new Error("gone"));
  await assert.rejects(cancelled, /gone/);
  fail(new Error("down"));
  await assert.rejects(first, /down/);
  assert.equal(String(await patient), "mine");
});

it("names a bad argument", async () => {
  const guard = CacheGuard.inMemory();
  for (const ttlMs of [0, -1, "5", NaN, Infinity]) {
    await assert.rejects(guard.getOrLoad("k", unused, { ttlMs }), /RangeError: ttlMs/);
  }
  await assert.rejects(guard.getOrLoad("k", unused, { ageMs: -1 }), /ageMs/);
  await assert.rejects(guard.getOrLoad(7, unused), /keys/);
  await assert.rejects(guard.getOrLoad("k", unused, { tags: "one" }), /tags/);
  await assert.rejects(guard.getOrLoadMany("keys", unused), /keys/);
  await assert.rejects(guard.getOrLoadMany(["k"], unused, { tags: ["one"] }), /Map/);
  await assert.rejects(guard.invalidate({ keys: "k" }), /keys/);
  await assert.rejects(guard.invalidate(7), /keys/);
  await assert.rejects(guard.invalidate({ tag: ["t"] }), /"tag"/);
  await assert.rejects(guard.invalidate("k", { holdMs: -1 }), /holdMs/);
  await assert.rejects(
    guard.getOrLoad("k", () => addTags("é".repeat(257))),
    /512 bytes/,
  );
  await assert.rejects(
    guard.getOrLoad("k", () => [7]),
    TypeError,
  );
  await assert.rejects(
    guard.getOrLoadMany(["1"], () => new Map([[1, "v"]])),
    RangeError,
  );
  assert.throws(() => CacheGuard.inMemory({ fallbackLoads: -1 }), /fallbackLoads/);
});

it("rebuilds each error from its JSON", () => {
  for (const error of [
    new cacheguard.RejectedError("k", "id"),
    new cacheguard.LoadFailedError("k", 5),
    new cacheguard.DeadlineError(),
    new cacheguard.RecursiveLoadError("k"),
    new cacheguard.UnsupportedServerError(),
    new CacheGuardError("other"),
  ]) {
    assert.deepEqual(CacheGuardError.fromJSON(JSON.parse(JSON.stringify(error))), error);
  }
});

it("finds the slots that CLUSTER KEYSLOT gives", () => {
  const slots = { 123456789: 12739, foo: 12182, "a{foo}{b}": 12182, "{}foo": 9500, "": 0 };
  for (const [key, slot] of Object.entries(slots)) assert.equal(slotOf(key), slot);
});

// One suite for both helpers and every kind of client. All of them have the keyPrefix `app:`.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { after, afterEach, before, beforeEach, describe, it } from "node:test";
import { clients } from "../build/test/clients.js";
import {
  Cache,
  CLUSTER,
  Database,
  LOSSY,
  PATIENCE_MS,
  PRIMARY,
  REPLICA,
  SENTINEL,
  waitUntil,
} from "./servers.js";

const KEYS = Array.from({ length: 50 }, (_, n) => String(n + 1));
const ROWS = Object.fromEntries(KEYS.map((key) => [key, `row ${key}`]));
const patient = { timeoutMs: PATIENCE_MS };
const unused = () => assert.fail("the loader was called");
const broken = () => Promise.reject(new Error("the database is down"));
const text = (value) => value?.toString() ?? null;
const texts = (page) => Object.fromEntries([...page].map(([key, value]) => [key, text(value)]));

for (const [name, connect] of Object.entries(clients)) {
  describe(name, () => {
    const cluster = name.endsWith("cluster");
    const port = cluster ? CLUSTER[0] : name.endsWith("sentinel") ? SENTINEL : PRIMARY;
    const errors = [];
    const onError = (error) => errors.push(error);
    let cache, helper, client, guard, close;
    const read = async (...args) => text(await guard.getOrLoad(...args));
    const sign = (key) => cache.nodes[0].call("CG.SIGN", `app:${key}`);
    const asks = async (command = "CG.GET") => (await cache.ran(command)).length;

    before(async () => {
      cache = new Cache(cluster);
      ({ helper, client, guard, close } = await connect(port, { onError }));
    });
    beforeEach(() => cache.reset());
    afterEach(async () => {
      await guard.drain();
      assert.deepEqual(errors.splice(0), []);
    });
    after(async () => {
      cache.close();
      await close();
    });

    it("loads any bytes once, under the key that the client's own DEL names", async () => {
      const value = Buffer.from(Array.from({ length: 256 }, (_, n) => n));
      assert.deepEqual(await guard.getOrLoad("é", () => value), value);
      assert.deepEqual(await guard.getOrLoad("é", unused), value);
      assert.deepEqual(await cache.client.getBuffer("app:é"), value);
      assert.equal(await client.del("é"), 1);
    });

    it("tells an absent row from an empty value, and caches both", async () => {
      for (const loader of [new Database({ empty: "" }).one, unused]) {
        assert.equal(await read("empty", loader), "");
        assert.equal(await read("absent", loader), null);
      }
    });

    it("lets ttlMs override the policy, and takes no lease with a bad one", async () => {
      await cache.policy("TTL 5m");
      for (const ttlMs of [0, -1, 1.5, NaN])
        await assert.rejects(read("1", unused, { ttlMs }), /ttlMs/);
      await read("1", () => "v", { ttlMs: 7_200_000, timeoutMs: Infinity });
      assert.ok((await cache.client.ttl("app:1")) > 7000);
    });

    it("gives twenty readers one load, while one of them polls", async () => {
      const db = new Database({ 1: "v" }, { held: true });
      const readers = KEYS.slice(0, 20).map((caller) => read("1", db.one, { ...patient, caller }));
      await waitUntil(async () => (await asks()) > 23);
      const callers = (await cache.ran("CG.GET")).map((words) => words.at(-1));
      db.release();
      assert.deepEqual(await Promise.all(readers), Array(20).fill("v"));
      assert.deepEqual(db.queries, [["1"]]);
      assert.equal(new Set(callers.filter((caller, n) => callers.indexOf(caller) < n)).size, 1);
    });

    it("takes over a lapsed lease", async () => {
      await cache.lease("app:1", "LEASE", 100);
      assert.equal(await read("1", () => "mine"), "mine");
    });

    it("keeps a reader going past the deadline of the one that polled for it", async () => {
      const token = await cache.lease("app:1");
      const hasty = read("1", unused, { timeoutMs: 100 });
      const other = read("1", unused, patient);
      await assert.rejects(hasty, helper.DeadlineError);
      await guard.drain();
      await cache.client.call("CG.FILL", "app:1", token, "theirs");
      assert.equal(await other, "theirs");
    });

    it("finishes a load whose reader has timed out", async () => {
      const db = new Database({ 1: "v" }, { held: true });
      await assert.rejects(read("1", db.one, { timeoutMs: 200 }), helper.DeadlineError);
      db.release();
      await guard.drain();
      assert.equal(await cache.client.get("app:1"), "v");
    });

    it("fails the flight when the loader throws", async () => {
      await assert.rejects(read("1", broken), /down/);
      await assert.rejects(
        read("1", unused),
        (error) => error instanceof helper.LoadFailedError && error.retryAfterMs > 0,
      );
    });

    it("serves a stale value while it refreshes in the background", async () => {
      await cache.client.set("app:1", "old", "EX", 600);
      const db = new Database({ 1: "new" }, { held: true });
      assert.deepEqual([await read("1", db.one), await read("1", unused)], ["old", "old"]);
      db.release();
      await guard.drain();
      assert.equal(await cache.client.get("app:1"), "new");
    });

    it("reports a failed refresh to onError and the server", async () => {
      await cache.client.set("app:1", "old", "EX", 600);
      assert.equal(await read("1", broken), "old");
      await guard.drain();
      assert.match(errors.pop().message, /down/);
      assert.equal(await asks("CG.FAIL"), 1);
    });

    it("never gives a reader a load that began before a delete", async () => {
      const db = new Database({ 1: "old" }, { held: true });
      const early = read("1", db.one);
      await waitUntil(() => db.queries.length);
      await client.del("1");
      const token = await cache.lease("app:1");
      const late = read("1", unused);
      await waitUntil(async () => (await asks()) > 3);
      db.release();
      assert.equal(await early, "old");
      await cache.client.call("CG.FILL", "app:1", token, "new");
      assert.equal(await late, "new");
    });

    it("has each reader judged by its own id, signature and caller", async () => {
      await cache.policy("IDRULE int SIGNED yes");
      await cache.everywhere("CG.BAN", "scraper", "1h");
      const verdict = async (key, options) =>
        read(key, () => "v", { signature: await sign(key), ...options }).catch((e) => e.reason);
      const verdicts = await Promise.all([
        verdict("1", { caller: "shopper" }),
        verdict("1", { caller: "scraper" }),
        verdict("1", { signature: undefined }),
        verdict("x"),
      ]);
      assert.deepEqual(verdicts, ["v", "banned", "signature", "id"]);
    });

    it("makes one query for a page of fifty, and goes straight to each node", async () => {
      await cache.client.set("app:1", ROWS[1]);
      await cache.client.set("app:2", "old", "EX", 600);
      const db = new Database({ ...ROWS, 3: "", 4: null });
      db.rows.delete("5");
      for (const loader of [db.many, unused]) {
        const page = await guard.getOrLoadMany([...KEYS, "9"], loader);
        assert.deepEqual([...page.keys()], KEYS);
        assert.deepEqual(texts(page), { ...ROWS, 3: "", 4: null, 5: null });
      }
      assert.deepEqual(db.queries, [KEYS.slice(1)]);
      assert.doesNotMatch(String(await cache.everywhere("INFO", "errorstats")), /MOVED/);
      assert.deepEqual(await guard.getOrLoadMany([], unused), new Map());
    });

    it("loads each key of overlapping pages once, under MAXLOADS", async () => {
      // A prefix of its own: the tokens that other tests abandon outlive FLUSHALL, and would count.
      await cache.everywhere("CG.POLICY", "SET", "app:capped:", "MAXLOADS", 4);
      const keys = KEYS.map((key) => `capped:${key}`);
      const rows = Object.fromEntries(keys.map((key) => [key, key]));
      const db = new Database(rows);
      const pages = [keys, [...keys].reverse()].map((page) =>
        guard.getOrLoadMany(page, db.many, patient),
      );
      assert.deepEqual((await Promise.all(pages)).map(texts), [rows, rows]);
      assert.deepEqual(db.queries.flat().sort(), keys.sort());
    });

    it("counts a rejected id as absent, but fails a page for a bad signature", async () => {
      await cache.policy("IDRULE int SIGNED yes");
      const signatures = new Map().set("1", await sign("1")).set("x", await sign("x"));
      const page = await guard.getOrLoadMany(["1", "x"], new Database(ROWS).many, { signatures });
      assert.deepEqual(texts(page), { 1: ROWS[1], x: null });
      await assert.rejects(
        guard.getOrLoadMany(["1", "2"], unused, { signatures }),
        helper.RejectedError,
      );
    });

    it("strands no key for another of the wrong type", async () => {
      await cache.client.rpush("app:1", "item");
      await assert.rejects(guard.getOrLoadMany(KEYS, new Database(ROWS).many), /WRONGTYPE/);
      assert.equal(await cache.client.get("app:50"), ROWS[50]);
    });

    it("caches nothing from a loader that returns the wrong thing", async () => {
      await assert.rejects(
        guard.getOrLoadMany(["1"], () => new Map([[1, "v"]])),
        RangeError,
      );
      await assert.rejects(
        read("2", () => [7]),
        TypeError,
      );
      assert.equal(await asks("CG.FAIL"), 2);
    });

    it("gives the reader its value though the fill is refused", async () => {
      assert.equal(
        await read("1", () => cache.config("min-replicas-to-write", 9).then(() => "v")),
        "v",
      );
      assert.match(errors.pop().message, /NOREPLICAS/);
    });

    async function readsWithoutWriting() {
      const db = new Database({ cold: "v" });
      const page = await guard.getOrLoadMany(["warm", "cold", "absent"], db.many);
      assert.deepEqual(texts(page), { warm: "", cold: "v", absent: null });

      const [first, second] = ["old", "new"].map((v) => new Database({ 1: v }, { held: true }));
      const early = read("1", first.one, patient);
      await waitUntil(() => first.queries.length);
      const readers = Array.from({ length: 20 }, () => read("1", second.one, patient));
      await waitUntil(async () => (await asks("CG.PEEK")) > 26);
      assert.deepEqual(second.queries, []);
      const peeks = await asks("CG.PEEK");
      // The first load is older than the twenty, so they need another.
      first.release();
      assert.equal(await early, "old");
      await waitUntil(async () => (await asks("CG.PEEK")) > peeks + 23);
      second.release();
      assert.deepEqual(await Promise.all(readers), Array(20).fill("new"));
      assert.ok(second.queries.length < 10, `${second.queries.length} queries`);
    }

    it("reads on, sharing its loads, without enough replicas", async () => {
      await cache.client.set("app:warm", "");
      await cache.config("min-replicas-to-write", 9);
      await readsWithoutWriting();
    });

    if (name !== "ioredis" && name !== "node-redis") return;

    it("counts an id that the allow-list lacks as absent", async () => {
      await cache.policy("ALLOW ids");
      const build = await cache.client.call("CG.BF.BEGIN", "ids", "BITMAP");
      await cache.client.call("CG.BF.ADD", "ids", 1);
      await cache.client.call("CG.BF.COMMIT", "ids", build);
      const page = await guard.getOrLoadMany(["1", "2"], new Database(ROWS).many);
      assert.deepEqual(texts(page), { 1: ROWS[1], 2: null });
    });

    it("reads on while the server cannot save", async () => {
      await cache.client.set("app:warm", "");
      await cache.whileFailingToSave(readsWithoutWriting);
    });

    it("reads on at a replica", async (t) => {
      await cache.client.set("app:warm", "v");
      await waitUntil(() => cache.client.wait(1, 100));
      const replica = await connect(REPLICA, { onError });
      t.after(replica.close);
      const page = await replica.guard.getOrLoadMany(
        ["warm", "cold"],
        new Database({ cold: "w" }).many,
      );
      assert.deepEqual(texts(page), { warm: "v", cold: "w" });
    });

    for (const command of ["CG.GET", "CG.FILL"]) {
      it(`comes to no harm when the reply to ${command} is lost`, async (t) => {
        const lossy = await connect(LOSSY, { onError });
        t.after(lossy.close);
        const key = `lose-${command}:${name}`;
        const db = new Database({ [key]: "v" });
        const attempt = () => lossy.guard.getOrLoad(key, db.one);
        // ioredis sends the command again. node-redis fails it, and leaves that to its user.
        if (name === "node-redis" && command === "CG.GET") await assert.rejects(attempt());
        assert.equal(text(await attempt()), "v");
        if (name === "node-redis" && command === "CG.FILL") assert.ok(errors.pop());
        else assert.ok((await asks(command)) >= 2);
        assert.deepEqual(db.queries, [[key]]);
        assert.equal(await cache.client.get(`app:${key}`), "v");
      });
    }
  });
}

// The servers that examples/test starts, and ways to watch them.

import assert from "node:assert/strict";
import { mkdirSync, rmSync } from "node:fs";
import { env } from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import { Cluster, Redis } from "ioredis";

export const HOST = "127.0.0.1";
export const [PRIMARY, REPLICA, SENTINEL, LOSSY] = ["PRIMARY", "REPLICA", "SENTINEL", "LOSSY"].map(
  (name) => Number(env[`${name}_PORT`]),
);
export const CLUSTER = env.CLUSTER_PORTS.split(" ").map(Number);
// Only a failing test waits this long.
export const PATIENCE_MS = 60_000;

export async function waitUntil(condition) {
  const deadline = Date.now() + PATIENCE_MS;
  while (!(await condition())) {
    assert.ok(Date.now() < deadline, "gave up waiting");
    await sleep(5);
  }
}

/** A server or a cluster as another process sees it, with no keyPrefix. */
export class Cache {
  constructor(cluster) {
    this.nodes = (cluster ? CLUSTER : [PRIMARY]).map((port) => new Redis(port, HOST));
    this.client = cluster ? new Cluster([{ host: HOST, port: CLUSTER[0] }]) : this.nodes[0];
  }

  async reset() {
    await this.config("min-replicas-to-write", 0, "slowlog-log-slower-than", 0);
    await this.config("slowlog-max-len", 100_000, "cacheguard.secret", "s3cret");
    await this.policy("TTL 1h STALE 1h BACKOFF 5s");
    await this.everywhere("FLUSHALL");
    await this.everywhere("CONFIG", "RESETSTAT");
    await this.everywhere("SLOWLOG", "RESET");
  }

  close() {
    for (const client of [this.client, ...this.nodes]) client.disconnect();
  }

  everywhere(...command) {
    return Promise.all(this.nodes.map((node) => node.call(...command)));
  }

  config(...settings) {
    return this.everywhere("CONFIG", "SET", ...settings);
  }

  /** No lease lapses unless the test says so. */
  policy(fields) {
    return this.config("cacheguard.policies", `* LEASE 1h; app: ${fields}`);
  }

  async lease(key, ...options) {
    const [status, , token] = await this.client.call("CG.GET", key, ...options);
    assert.equal(status, "load");
    return token;
  }

  /** The words of every command of this name that has run. */
  async ran(name) {
    const log = (await this.everywhere("SLOWLOG", "GET", -1)).flat();
    return log.map((entry) => entry[3]).filter((words) => words[0] === name);
  }

  /** Provokes MISCONF with a folder in the snapshot's place. */
  async whileFailingToSave(run) {
    const obstacle = `${(await this.client.config("GET", "dir"))[1]}/dump.rdb`;
    rmSync(obstacle, { force: true });
    mkdirSync(obstacle);
    await this.config("save", "3600 1");
    await this.client.bgsave();
    await waitUntil(async () => (await this.client.info()).includes("bgsave_status:err"));
    try {
      await run();
    } finally {
      rmSync(obstacle, { recursive: true });
      await this.config("save", "");
      await this.client.save();
    }
  }
}

/** A stand-in for the database that records its queries and can hold them up. */
export class Database {
  queries = [];

  constructor(rows, { held = false } = {}) {
    this.rows = new Map(Object.entries(rows));
    this.released = held && new Promise((resolve) => (this.release = resolve));
  }

  many = async (keys) => {
    this.queries.push(keys);
    await this.released;
    return new Map([...this.rows].filter(([key]) => keys.includes(key)));
  };

  one = async (key) => (await this.many([key])).get(key);
}

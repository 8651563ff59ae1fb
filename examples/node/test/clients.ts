// Every kind of client with its guard. In TypeScript, to show that each kind type-checks.

import { Cluster, Redis } from "ioredis";
import { createClient, createClientPool, createCluster, createSentinel } from "redis";
import * as io from "../cacheguard-ioredis.js";
import * as node from "../cacheguard-node-redis.js";

const host = "127.0.0.1";
const keyPrefix = "app:";
type Options = { onError: (error: unknown) => void };

function withIoredis(client: Redis | Cluster, options: Options) {
  client.on("error", () => {});
  const guard = new io.CacheGuard(client, options);
  return { helper: io, client, guard, close: () => client.disconnect() };
}

function withNodeRedis(
  client: node.Client & { destroy(): unknown; on(event: "error", run: () => void): unknown },
  options: Options,
) {
  client.on("error", () => {});
  const guard = new node.CacheGuard(client, options);
  return { helper: node, client, guard, close: () => client.destroy() };
}

export const clients = {
  "ioredis RESP2": (port: number, options: Options) =>
    withIoredis(new Redis({ host, port, keyPrefix, protocol: 2 }), options),
  ioredis: (port: number, options: Options) =>
    withIoredis(new Redis({ host, port, keyPrefix }), options),
  "ioredis cluster": (port: number, options: Options) =>
    withIoredis(new Cluster([{ host, port }], { keyPrefix, slotsRefreshTimeout: 60_000 }), options),
  "ioredis sentinel": (port: number, options: Options) =>
    withIoredis(new Redis({ sentinels: [{ host, port }], name: "cache", keyPrefix }), options),

  "node-redis RESP2": async (port: number, options: Options) => {
    const client = createClient({ socket: { host, port }, keyPrefix, RESP: 2 });
    return withNodeRedis(await client.connect(), options);
  },
  "node-redis": async (port: number, options: Options) => {
    const client = createClient({ socket: { host, port }, keyPrefix });
    return withNodeRedis(await client.connect(), options);
  },
  "node-redis pool of 4": async (port: number, options: Options) => {
    const pool = createClientPool({ socket: { host, port }, keyPrefix }, { maximum: 4 });
    await pool.connect();
    return withNodeRedis(pool, options);
  },
  "node-redis cluster": async (port: number, options: Options) => {
    const cluster = createCluster({ rootNodes: [{ socket: { host, port } }], keyPrefix });
    return withNodeRedis(await cluster.connect(), options);
  },
  "node-redis sentinel": async (port: number, options: Options) => {
    const client = createSentinel({
      name: "cache",
      sentinelRootNodes: [{ host, port }],
      keyPrefix,
    });
    return withNodeRedis(await client.connect(), options);
  },
};

// Every kind of client with its guard. It compiles with the oldest clients too.

import { CacheGuard, type GuardOptions } from "cacheguard";
import { CacheGuard as IoredisGuard } from "cacheguard/ioredis";
import { CacheGuard as NodeRedisGuard } from "cacheguard/node-redis";
import Redis, { Cluster } from "ioredis";
import { createClient, createClientPool, createCluster, createSentinel, RESP_TYPES } from "redis";

export interface Target {
  mode: "single" | "sentinel" | "cluster" | "memory";
  port: number;
  other_ports?: number[];
  db?: number;
  protocol?: 2 | 3;
  prefix?: string;
  replica_reads?: boolean;
  pool_size?: number;
  username?: string;
  password?: string;
}

export interface Opened {
  guard: CacheGuard;
  /** The client's own GET, for bytes. */
  get?: (key: string) => Promise<unknown>;
  /** The client's own SELECT, if this kind has one. */
  select?: (db: number) => Promise<unknown>;
  closeClient(): unknown;
}

const host = "127.0.0.1";
// The default, a second, is too short for a loaded machine.
const slotsRefreshTimeout = 5000;
const ignore = () => {};
const addresses = ({ other_ports: others = [], port }: Target) =>
  [...others, port].map((port) => ({ host, port }));

export async function open(
  adapter: string,
  target: Target,
  options: GuardOptions,
): Promise<Opened> {
  if (target.mode === "memory") return { guard: CacheGuard.inMemory(options), closeClient: ignore };
  if (adapter === "ioredis") return openIoredis(target, options);
  if (adapter === "node-redis") return openNodeRedis(target, options);
  throw new Error(`no adapter ${adapter}: name ioredis or node-redis`);
}

async function openIoredis(target: Target, options: GuardOptions): Promise<Opened> {
  const { mode, port, protocol, prefix: keyPrefix = "" } = target;
  const common = { keyPrefix, protocol, username: target.username, password: target.password };
  const scaleReads = target.replica_reads ? "slave" : "master";
  const client =
    mode === "cluster"
      ? new Cluster(addresses(target), {
          scaleReads,
          slotsRefreshTimeout,
          redisOptions: common,
        })
      : mode === "sentinel"
        ? new Redis({ ...common, sentinels: addresses(target), name: "cache" })
        : new Redis({ ...common, host, port, db: target.db });
  client.on("error", ignore);
  await new Promise((resolve) => client.once("ready", resolve));
  return {
    guard: new IoredisGuard(client, options),
    get: (key) => client.getBuffer(key),
    select: mode === "single" ? (db) => client.select(db) : undefined,
    closeClient: () => client.disconnect(),
  };
}

async function openNodeRedis(target: Target, options: GuardOptions): Promise<Opened> {
  const { mode, port, prefix: keyPrefix, pool_size: maximum } = target;
  // The types do not take a protocol that is chosen at run time.
  const common = {
    keyPrefix,
    RESP: target.protocol as 3,
    username: target.username,
    password: target.password,
  };
  const socket = { host, port };
  const rootNodes = addresses(target).map((socket) => ({ socket }));
  const single = { ...common, socket, database: target.db };
  const client =
    mode === "cluster"
      ? createCluster({ ...common, rootNodes, useReplicas: target.replica_reads })
      : mode === "sentinel"
        ? createSentinel({ ...common, name: "cache", sentinelRootNodes: addresses(target) })
        : maximum
          ? createClientPool(single, { maximum })
          : createClient(single);
  client.on("error", ignore);
  await client.connect();
  const ownPrefix = "_keyPrefix" in client ? {} : { keyPrefix };
  const guard = new NodeRedisGuard(client, { ...options, ...ownPrefix });
  const plain = client as ReturnType<typeof createClient>;
  const bytes = plain.withTypeMapping({
    [RESP_TYPES.BLOB_STRING]: Buffer,
  });
  const select = mode === "single" && !maximum ? (db: number) => plain.select(db) : undefined;
  return { guard, get: (key) => bytes.get(key), select, closeClient: () => client.destroy() };
}

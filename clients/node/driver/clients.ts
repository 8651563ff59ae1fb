// Every kind of client with its guard. It compiles with the oldest clients too.

import { CacheGuard, type GuardOptions } from "cacheguard";
import { CacheGuard as IoredisGuard } from "cacheguard/ioredis";
import { CacheGuard as NodeRedisGuard } from "cacheguard/node-redis";
import Redis, { Cluster } from "ioredis";
import { createClient, createClientPool, createCluster, createSentinel, RESP_TYPES } from "redis";

export interface Target {
  mode: "single" | "sentinel" | "cluster" | "memory";
  port: number;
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
  closeClient(): unknown;
}

const host = "127.0.0.1";
// The default, a second, is too short for a loaded machine.
const slotsRefreshTimeout = 5000;
const ignore = () => {};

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
      ? new Cluster([{ host, port }], {
          scaleReads,
          slotsRefreshTimeout,
          redisOptions: common,
        })
      : mode === "sentinel"
        ? new Redis({ ...common, sentinels: [{ host, port }], name: "cache" })
        : new Redis({ ...common, host, port });
  client.on("error", ignore);
  await new Promise((resolve) => client.once("ready", resolve));
  return {
    guard: new IoredisGuard(client, options),
    get: (key) => client.getBuffer(key),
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
  const client =
    mode === "cluster"
      ? createCluster({ ...common, rootNodes: [{ socket }], useReplicas: target.replica_reads })
      : mode === "sentinel"
        ? createSentinel({ ...common, name: "cache", sentinelRootNodes: [socket] })
        : maximum
          ? createClientPool({ ...common, socket }, { maximum })
          : createClient({ ...common, socket });
  client.on("error", ignore);
  await client.connect();
  const ownPrefix = "_keyPrefix" in client ? {} : { keyPrefix };
  const guard = new NodeRedisGuard(client, { ...options, ...ownPrefix });
  const bytes = (client as ReturnType<typeof createClient>).withTypeMapping({
    [RESP_TYPES.BLOB_STRING]: Buffer,
  });
  return { guard, get: (key) => bytes.get(key), closeClient: () => client.destroy() };
}

/** cacheguard on ioredis: `Redis` (Sentinel too) or `Cluster`. */

import { type Cluster, Command } from "ioredis";
import type { Adapter, Argument, Connection, KeyedCommand, TrackingConnection } from "./adapter.js";
import { ignore } from "./async.js";
import { CacheGuard as BaseGuard } from "./guard.js";
import type { GuardOptions } from "./options.js";
import { slotOf } from "./slot.js";

export * from "./index.js";

type Redis = ReturnType<Cluster["nodes"]>[number];
export type Client = Redis | Cluster;

export class CacheGuard extends BaseGuard {
  constructor(client: Client, options?: GuardOptions) {
    super(new IoredisAdapter(client), options);
  }
}

/** ioredis finds no key in a command that it does not know, and would pick a node at random. */
class RoutedCommand extends Command {
  override getKeys(): Argument[] {
    return [this.args[0] as Argument];
  }
}

/** ioredis cannot take a command back from its queues, so a harmless one is written instead. */
class RevocableCommand extends RoutedCommand {
  givenUp?: AbortSignal;

  override toWritable(socket: object): string | Buffer {
    if (!this.givenUp?.aborted) return super.toWritable(socket);
    return new Command("CG.PEEK", this.getKeys()).toWritable(socket);
  }
}

class IoredisAdapter implements Adapter {
  readonly keyPrefix: Argument;
  readonly mayUseReplicas: boolean;
  readonly #client: Client;
  #sentinelPrimary = "";

  constructor(client: Client) {
    this.#client = client;
    // For the same reason, it leaves keyPrefix out.
    this.keyPrefix = client.options.keyPrefix ?? "";
    this.mayUseReplicas = "slots" in client && client.options.scaleReads !== "master";
  }

  send(
    [name, ...args]: KeyedCommand,
    replicaWillDo: boolean,
    givenUp?: AbortSignal,
  ): Promise<unknown> {
    const command = givenUp
      ? Object.assign(new RevocableCommand(name, args), { givenUp })
      : new RoutedCommand(name, args, { readOnly: replicaWillDo });
    this.#client.sendCommand(command);
    return command.promise;
  }

  primary(key: Argument): string {
    const client = this.#client;
    if ("slots" in client) return client.slots[slotOf(key)]?.[0] ?? "";
    if (client.options.sentinels && client.status === "ready" && client.stream.remotePort) {
      this.#sentinelPrimary = addressOf(client);
    }
    return this.#sentinelPrimary;
  }

  connect(key: Argument): Connection {
    return toConnection(this.#duplicate(key));
  }

  connectForTracking(key: Argument, onEnd: (error?: unknown) => void): TrackingConnection {
    const primary = this.primary(key);
    const redis = this.#duplicate(key, { protocol: 2 });
    redis.on("error", onEnd).on("close", onEnd);
    redis.on("connect", () => {
      redis.stream.unref();
      // Sentinel may name a new primary while the application's client still uses the old one.
      if (redis.options.sentinels && addressOf(redis) !== primary) onEnd();
    });
    return {
      ...toConnection(redis),
      subscribe(channel, listener) {
        redis.on("messageBuffer", (_, message: unknown) => listener(message as Buffer[] | null));
        return redis.subscribe(channel);
      },
    };
  }

  isReply(error: unknown): boolean {
    return error instanceof Error && error.name === "ReplyError";
  }

  #duplicate(key: Argument, overrides = {}): Redis {
    const model = this.#node(key);
    const { condition } = model as unknown as { condition?: { select: number } };
    const redis = model.duplicate({
      // The application may have sent SELECT.
      db: condition?.select ?? model.options.db,
      lazyConnect: true,
      enableOfflineQueue: true,
      enableReadyCheck: false,
      retryStrategy: () => null,
      sentinelRetryStrategy: () => null,
      reconnectOnError: () => false,
      failoverDetector: false,
      commandTimeout: undefined,
      ...{ socketTimeout: undefined },
      ...overrides,
    });
    return redis.on("error", ignore);
  }

  #node(key: Argument): Redis {
    const client = this.#client;
    if (!("slots" in client)) return client;
    const address = this.primary(key);
    const node = client
      .nodes()
      .find(({ options }) => `${options.host}:${options.port}` === address);
    if (!node) throw new Error("the cluster client has no connection to the key's primary");
    return node;
  }
}

function addressOf({ stream }: Redis): string {
  return `${stream.remoteAddress}:${stream.remotePort}`;
}

function toConnection(redis: Redis): Connection {
  return {
    send([name, ...args]) {
      // ioredis knows the commands that a subscriber may send by their names in lower case.
      const command = new Command(name === "PING" ? "ping" : name, args);
      redis.sendCommand(command);
      return command.promise;
    },
    // There is no stream until the first command.
    setIdle: (idle) => void (idle ? redis.stream?.unref() : redis.stream?.ref()),
    close() {
      // On a connection that has ended, disconnect would keep the process alive for seconds.
      if (redis.status !== "end") redis.disconnect();
    },
  };
}

/**
 * cacheguard on ioredis: `Redis` (Sentinel too) or `Cluster`.
 * @module cacheguard/ioredis
 */

import { Socket } from "node:net";
import { type Cluster, Command as IoredisCommand } from "ioredis";
import { ignore } from "../async.js";
import { CacheGuard as BaseGuard } from "../guard.js";
import type { GuardOptions } from "../options.js";
import type { Adapter, Argument, Command, Connection, SendOptions } from "./adapter.js";
import { slotOf } from "./slot.js";

export * from "../index.js";

type Redis = ReturnType<Cluster["nodes"]>[number];
/** A `Redis` or a `Cluster`. */
export type Client = Redis | Cluster;

/** The guard for an ioredis client. */
export class CacheGuard extends BaseGuard {
  /** Make one for each client, and share it. */
  constructor(client: Client, options?: GuardOptions) {
    super(new IoredisAdapter(client), options);
  }
}

class RoutedCommand extends IoredisCommand {
  key: Argument = "";
  givenUp?: AbortSignal;
  isAnswered = false;
  /** Others will probably be sent in the same tick. */
  hasCompany = false;

  /** ioredis finds no key in a command that it does not know, and would pick a node at random. */
  override getKeys(): Argument[] {
    return [this.key];
  }

  override transformReply(reply: Buffer | Buffer[]) {
    this.isAnswered = true;
    return super.transformReply(reply);
  }

  override toWritable(socket: object): string | Buffer {
    // ioredis makes a system call for each command. Those of one tick can share one.
    if (this.hasCompany && socket instanceof Socket && !socket.writableCorked) {
      socket.cork();
      process.nextTick(() => socket.uncork());
    }
    if (!this.givenUp?.aborted) return super.toWritable(socket);
    // It cannot take a command back from its queues, so a harmless one is written instead.
    return new IoredisCommand("CG.PEEK", [this.key]).toWritable(socket);
  }
}

class IoredisAdapter implements Adapter {
  readonly keyPrefix: Argument;
  readonly isCluster: boolean;
  readonly mayUseReplicas: boolean;
  readonly #client: Client;
  #sentinelPrimary = "";
  #last?: RoutedCommand;
  #lastOverlapped = false;

  constructor(client: Client) {
    this.#client = client;
    // Since it finds no key in the module's commands, it leaves keyPrefix out too.
    this.keyPrefix = client.options.keyPrefix ?? "";
    this.isCluster = client.isCluster;
    this.mayUseReplicas = "slots" in client && client.options.scaleReads !== "master";
  }

  send(key: Argument, words: Command, options?: SendOptions): Promise<unknown> {
    const command = new RoutedCommand(words[0], words.slice(1), {
      readOnly: options?.replicaWillDo,
    });
    command.key = key;
    command.givenUp = options?.givenUp;
    // A lone reader's command is written at once: to wait for the end of the tick costs it time.
    const overlaps = this.#last?.isAnswered === false;
    command.hasCompany = overlaps || this.#lastOverlapped;
    this.#last = command;
    this.#lastOverlapped = overlaps;
    this.#client.sendCommand(command);
    return command.promise;
  }

  primary(key: Argument): string {
    const client = this.#client;
    if ("slots" in client) return client.slots[slotOf(key)]?.[0] ?? "";
    if (client.options.sentinels && client.status === "ready" && client.stream.remotePort) {
      this.#sentinelPrimary = `${client.stream.remoteAddress}:${client.stream.remotePort}`;
    }
    return this.#sentinelPrimary;
  }

  usesPrimary(primary: string): boolean {
    return this.#client.status !== "end" && this.#node(primary) !== undefined;
  }

  connect(primary: string): Connection {
    const redis = this.#node(primary)?.duplicate({
      lazyConnect: true,
      enableOfflineQueue: true,
      enableReadyCheck: false,
      retryStrategy: () => null,
      sentinelRetryStrategy: () => null,
      reconnectOnError: () => false,
      failoverDetector: false,
      commandTimeout: undefined,
      disconnectTimeout: 0,
      ...{ socketTimeout: undefined },
    });
    if (!redis) throw new Error("the client has no connection to that primary");
    redis.on("error", ignore).on("connect", () => redis.stream.unref());
    return {
      send: ([name, ...args]) => redis.callBuffer(name, args),
      close: () => redis.disconnect(),
    };
  }

  onSelect(listener: () => void): () => void {
    this.#client.on("select", listener);
    return () => void this.#client.off("select", listener);
  }

  isReply(error: unknown): boolean {
    return error instanceof Error && error.name === "ReplyError";
  }

  #node(primary: string): Redis | undefined {
    const client = this.#client;
    if (!("slots" in client)) return this.primary("") === primary ? client : undefined;
    const primaries = client.nodes("master");
    return primaries.find(({ options }) => `${options.host}:${options.port}` === primary);
  }
}

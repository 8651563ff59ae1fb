/**
 * cacheguard on node-redis: a client, a pool, a cluster or a Sentinel client.
 * @module cacheguard/node-redis
 */

import { ErrorReply, RESP_TYPES } from "redis";
import { ignore } from "../async.js";
import { CacheGuard as BaseGuard } from "../guard.js";
import type { GuardOptions } from "../options.js";
import type { Adapter, Argument, Command, Connection, SendOptions } from "./adapter.js";
import { slotOf } from "./slot.js";

export * from "../index.js";

/** What `createClient`, `createClientPool`, `createCluster` or `createSentinel` gives. */
export interface Client {
  /** Each kind has it, with arguments of its own. */
  sendCommand(...args: never[]): Promise<unknown>;
}

/** The guard for a node-redis client. */
export class CacheGuard extends BaseGuard {
  /** Make one for each client, and share it. */
  constructor(client: Client, options?: GuardOptions) {
    super(new NodeRedisAdapter(client as AnyClient), options);
  }
}

// The parts that are used. node-redis's own types differ by version, protocol and modules.
type Reply = Promise<unknown>;
interface Single extends Record<"select" | "SELECT", (db: number) => Reply> {
  options?: { socket?: object };
  isOpen: boolean;
  sendCommand(command: Command, options: object): Reply;
  duplicate(overrides: object): Single;
  connect(): Reply;
  on(event: "error", listener: () => void): unknown;
  unref(): void;
  destroy(): void;
}
interface Pool {
  totalClients: number;
  execute<T>(task: (client: Single) => T): Promise<Awaited<T>>;
}
interface Cluster {
  masters: { address: string }[];
  slots: ({ master: { address: string } } | undefined)[];
  sendCommand(key: Argument, readOnly: boolean, command: Command, options: object): Reply;
  nodeClient(node: object): Single | Promise<Single>;
}
interface Sentinel {
  getMasterNode(): { host: string; port: number } | undefined;
  sendCommand(readOnly: boolean, command: Command, options: object): Reply;
  _execute(readOnly: boolean, task: (client: Single) => Promise<Single>): Promise<Single>;
}
type AnyClient = (Single | Pool | Cluster | Sentinel) & { isOpen: boolean; _keyPrefix?: Argument };

const AS_BYTES = { typeMapping: { [RESP_TYPES.BLOB_STRING]: Buffer } };

class NodeRedisAdapter implements Adapter {
  readonly keyPrefix: Argument;
  readonly isCluster: boolean;
  readonly mayUseReplicas: boolean;
  readonly #client: AnyClient;
  #sentinelPrimary = "";
  /** The commands that will share the next connection that the pool lends. */
  #batch?: { commands: Command[]; replies: Promise<Reply[]> };

  constructor(client: AnyClient) {
    this.#client = client;
    // sendCommand leaves keyPrefix out, and only this field gives it for every kind of client.
    this.keyPrefix = client._keyPrefix ?? "";
    this.isCluster = "slots" in client;
    this.mayUseReplicas = "slots" in client || "getMasterNode" in client;
  }

  send(key: Argument, command: Command, { replicaWillDo = false, givenUp }: SendOptions = {}) {
    const client = this.#client;
    const options = givenUp ? { ...AS_BYTES, abortSignal: givenUp } : AS_BYTES;
    if ("slots" in client) return client.sendCommand(key, replicaWillDo, command, options);
    if ("getMasterNode" in client) return client.sendCommand(replicaWillDo, command, options);
    if (!("totalClients" in client)) return client.sendCommand(command, options);
    if (givenUp) return client.execute((member) => member.sendCommand(command, options));
    return this.#sendInBatch(client, command);
  }

  primary(key: Argument): string {
    const client = this.#client;
    if ("slots" in client) return client.slots[slotOf(key)]?.master.address ?? "";
    const node = "getMasterNode" in client && client.getMasterNode();
    if (node) this.#sentinelPrimary = `${node.host}:${node.port}`;
    return this.#sentinelPrimary;
  }

  usesPrimary(primary: string): boolean {
    const client = this.#client;
    if (!client.isOpen) return false;
    if ("slots" in client) return client.masters.some(({ address }) => address === primary);
    return this.primary("") === primary;
  }

  connect(primary: string): Connection {
    let own: Single | undefined;
    let isClosed = false;
    const ready = this.#node(primary).then(async (model) => {
      if (isClosed) throw new Error("the connection was closed");
      own = model.duplicate({
        socket: { ...model.options?.socket, reconnectStrategy: false, socketTimeout: undefined },
        commandOptions: { timeout: undefined },
        clientSideCache: undefined,
        emitInvalidate: undefined,
        pingInterval: undefined,
      });
      own.on("error", ignore);
      own.unref();
      await own.connect();
      return own;
    });
    return {
      send: async (command) => (await ready).sendCommand(command, AS_BYTES),
      close() {
        isClosed = true;
        if (own?.isOpen) own.destroy();
      },
    };
  }

  /** node-redis has no event for it, so the two names of its method are wrapped. */
  onSelect(listener: () => void): () => void {
    const client = this.#client;
    let tell = listener;
    for (const name of ["select", "SELECT"] as const) {
      if (!("unref" in client)) break;
      const select = client[name];
      client[name] = function (db) {
        tell();
        return select.call(this, db);
      };
    }
    return () => void (tell = ignore);
  }

  isReply(error: unknown): boolean {
    return error instanceof ErrorReply;
  }

  /** A pool lends a connection for each command, so readers would share no round trip. */
  async #sendInBatch(pool: Pool, command: Command): Reply {
    if (!this.#batch) {
      const commands: Command[] = [];
      const endBatch = () => {
        if (this.#batch?.commands === commands) this.#batch = undefined;
      };
      const sendAll = async (member: Single) => {
        endBatch();
        const replies = commands.map((queued) => member.sendCommand(queued, AS_BYTES));
        await Promise.allSettled(replies);
        return replies;
      };
      const replies = Promise.resolve().then(() => pool.execute(sendAll).finally(endBatch));
      this.#batch = { commands, replies };
    }
    const { commands, replies } = this.#batch;
    const index = commands.push(command) - 1;
    return (await replies)[index];
  }

  /** The client that talks to the primary, to copy its options. */
  async #node(primary: string): Promise<Single> {
    const client = this.#client;
    if ("totalClients" in client) return client.execute((member) => member);
    // No public call gives the primary's options, and a copy of the whole opens three connections.
    if ("getMasterNode" in client) return client._execute(false, (node) => Promise.resolve(node));
    if (!("slots" in client)) return client;
    const node = client.masters.find(({ address }) => address === primary);
    if (!node) throw new Error("the client has no connection to that primary");
    return client.nodeClient(node);
  }
}

/** cacheguard on node-redis: a client, a pool, a cluster or a Sentinel client. */

import { ErrorReply, RESP_TYPES } from "redis";
import type { Adapter, Argument, Connection, KeyedCommand, TrackingConnection } from "./adapter.js";
import { ignore } from "./async.js";
import { CacheGuard as BaseGuard } from "./guard.js";
import type { GuardOptions } from "./options.js";
import { slotOf } from "./slot.js";

export * from "./index.js";

/** What `createClient`, `createClientPool`, `createCluster` or `createSentinel` gives. */
export interface Client {
  sendCommand(...args: never[]): Promise<unknown>;
}

export class CacheGuard extends BaseGuard {
  constructor(client: Client, options?: GuardOptions) {
    super(new NodeRedisAdapter(client as AnyClient), options);
  }
}

// The parts that are used. node-redis's own types differ by version, protocol and modules.
type Command = readonly Argument[];
interface Single {
  options?: { socket?: object; database?: number };
  isOpen: boolean;
  sendCommand(command: Command, options: object): Promise<unknown>;
  duplicate(overrides: object): Single;
  connect(): Promise<unknown>;
  on(event: "error", listener: (error: unknown) => void): unknown;
  subscribe(
    channel: string,
    listener: (message: Buffer[] | null) => void,
    asBytes: true,
  ): Promise<void>;
  ref(): void;
  unref(): void;
  destroy(): void;
}
interface Pool {
  totalClients: number;
  execute<T>(task: (client: Single) => T): Promise<Awaited<T>>;
}
interface Cluster {
  slots: ({ master: { address: string } } | undefined)[];
  sendCommand(
    key: Argument,
    readOnly: boolean,
    command: Command,
    options: object,
  ): Promise<unknown>;
  nodeClient(node: object): Single | Promise<Single>;
}
interface Sentinel {
  getMasterNode(): { host: string; port: number } | undefined;
  sendCommand(readOnly: boolean, command: Command, options: object): Promise<unknown>;
  _execute(readOnly: boolean, task: (client: Single) => Promise<Single>): Promise<Single>;
}
type AnyClient = (Single | Pool | Cluster | Sentinel) & { _keyPrefix?: Argument };

const AS_BYTES = { typeMapping: { [RESP_TYPES.BLOB_STRING]: Buffer } };

/** The application may have sent SELECT, which only the server can tell. */
async function selectedDatabase(client: Single): Promise<object> {
  const info = await client.sendCommand(["CLIENT", "INFO"], {}).catch(ignore);
  const given = client.options?.database ?? 0;
  const database = Number(/ db=(\d+)/.exec(String(info))?.[1] ?? given);
  // The URL's database would win. Its other parts are in the options already.
  return database === given ? {} : { database, url: undefined };
}

class NodeRedisAdapter implements Adapter {
  readonly keyPrefix: Argument;
  readonly closesSpareConnections: boolean;
  readonly mayUseReplicas: boolean;
  readonly #client: AnyClient;
  #sentinelPrimary = "";
  /** The commands that will share the next connection that the pool lends. */
  #batch?: { commands: Command[]; replies: Promise<Promise<unknown>[]> };

  constructor(client: AnyClient) {
    this.#client = client;
    // sendCommand leaves keyPrefix out.
    this.keyPrefix = client._keyPrefix ?? "";
    this.closesSpareConnections = "totalClients" in client;
    this.mayUseReplicas = "slots" in client || "getMasterNode" in client;
  }

  send(command: KeyedCommand, replicaWillDo: boolean, givenUp?: AbortSignal): Promise<unknown> {
    const client = this.#client;
    const options = givenUp ? { ...AS_BYTES, abortSignal: givenUp } : AS_BYTES;
    if ("slots" in client) return client.sendCommand(command[1], replicaWillDo, command, options);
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

  connect(key: Argument): Connection {
    return this.#open(key, {}, ignore).connection;
  }

  connectForTracking(key: Argument, onEnd: (error?: unknown) => void): TrackingConnection {
    const { connection, ready } = this.#open(
      key,
      { RESP: 2, maintNotifications: "disabled" },
      onEnd,
    );
    connection.setIdle(true);
    return {
      ...connection,
      subscribe: async (channel, listener) => (await ready).subscribe(channel, listener, true),
    };
  }

  isReply(error: unknown): boolean {
    return error instanceof ErrorReply;
  }

  #open(key: Argument, overrides: object, onError: (error: unknown) => void) {
    let isIdle = false;
    let own: Single | undefined;
    let closed = false;
    const close = () => {
      closed = true;
      if (own?.isOpen) own.destroy();
    };
    const ready = this.#node(key).then(async (model) => {
      const database = model === this.#client ? await selectedDatabase(model) : {};
      if (closed) throw new Error("the connection was closed");
      own = model.duplicate({
        ...database,
        socket: { ...model.options?.socket, reconnectStrategy: false, socketTimeout: undefined },
        commandOptions: { timeout: undefined },
        clientSideCache: undefined,
        emitInvalidate: undefined,
        pingInterval: undefined,
        ...overrides,
      });
      own.on("error", onError);
      if (isIdle) own.unref();
      await own.connect();
      return own;
    });
    ready.catch(ignore);
    const connection: Connection = {
      send: async (command) => (await ready).sendCommand(command, AS_BYTES),
      setIdle(idle) {
        isIdle = idle;
        if (idle) own?.unref();
        else own?.ref();
      },
      close,
    };
    return { connection, ready };
  }

  /** A pool lends a connection for each command, which would cost a page a round trip per key. */
  async #sendInBatch(pool: Pool, command: Command): Promise<unknown> {
    if (!this.#batch) {
      const commands: Command[] = [];
      const sendAll = async (member: Single) => {
        const replies = commands.map((queued) => member.sendCommand(queued, AS_BYTES));
        await Promise.allSettled(replies);
        return replies;
      };
      const replies = Promise.resolve().then(() => {
        this.#batch = undefined;
        return pool.execute(sendAll);
      });
      this.#batch = { commands, replies };
    }
    const { commands, replies } = this.#batch;
    const index = commands.push(command) - 1;
    return (await replies)[index];
  }

  /** The client that talks to the key's primary, to copy its options. */
  async #node(key: Argument): Promise<Single> {
    const client = this.#client;
    if ("totalClients" in client) return client.execute((member) => member);
    // No public call gives the primary's options, and a copy of the whole opens three connections.
    if ("getMasterNode" in client) return client._execute(false, (node) => Promise.resolve(node));
    if (!("slots" in client)) return client;
    const shard = client.slots[slotOf(key)];
    if (!shard) throw new Error("the cluster client knows no primary for the key");
    return client.nodeClient(shard.master);
  }
}

/**
 * Read through cacheguard with ioredis: `Redis` (Sentinel too) or `Cluster`.
 *
 * Copy this file into your project, and share one `CacheGuard` in the process:
 *
 *     const guard = new CacheGuard(new Redis());
 *     const value = await guard.getOrLoad("product:7", loadProduct); // Buffer, or null: no such row
 *
 * Every reader sends its own CG.GET, so the server judges each caller and signature. Of the readers
 * that find a key busy, one polls and the rest wait in the process, so nothing blocks a connection.
 */

import { type Cluster, Command, type Redis } from "ioredis";

export type Client = Redis | Cluster;

/** ioredis finds no key in a command that it does not know, and would pick a node at random. */
class KeyedCommand extends Command {
  override getKeys(): string[] {
    return [this.args[0] as string];
  }
}

function send(
  client: Client,
  name: string,
  key: string,
  args: (string | Buffer)[],
): Promise<unknown> {
  // For the same reason it leaves keyPrefix out.
  const command = new KeyedCommand(name, [(client.options.keyPrefix ?? "") + key, ...args]);
  client.sendCommand(command);
  return command.promise;
}

// From here on, the helpers for ioredis and node-redis are the same.

/** A row's value; null or undefined if there is no such row. Text is stored as UTF-8. */
export type Row = Uint8Array | string | null | undefined;
export type Loader = (key: string) => Row | Promise<Row>;
export type BatchLoader = (keys: string[]) => Rows | Promise<Rows>;
type Rows = ReadonlyMap<string, Row>;

export interface Options {
  /** A load goes on after its reader times out, and still fills the key. */
  timeoutMs?: number;
  /** How long a loaded value is fresh, if not for its policy's TTL. */
  ttlMs?: number;
  caller?: string;
}

// Twice the default lease, so that a reader outlasts a loader that hangs.
const TIMEOUT_MS = 10_000;
// setTimeout fires at once when it is given more than this.
const LONGEST_TIMER_MS = 2 ** 31 - 1;
// While the server refuses writes, the process grants its own leases, on the server's defaults.
const LOCAL_LEASE_MS = 5000;
const LOCAL_PAUSE_MS = 100;

/** The guard gave no answer. */
export class CacheGuardError extends Error {
  override name = this.constructor.name;
}

/** The server refused the read. `reason` is banned, signature, id or filter. */
export class RejectedError extends CacheGuardError {
  readonly key: string;
  readonly reason: string;
  constructor(key: string, reason: string) {
    super(`the read of ${JSON.stringify(key)} was rejected: ${reason}`);
    this.key = key;
    this.reason = reason;
  }
}

/** Another reader's load failed, and none is allowed for `retryAfterMs`. */
export class LoadFailedError extends CacheGuardError {
  readonly key: string;
  readonly retryAfterMs: number;
  constructor(key: string, retryAfterMs: number) {
    super(`the last load of ${JSON.stringify(key)} failed; retry in ${retryAfterMs} ms`);
    this.key = key;
    this.retryAfterMs = retryAfterMs;
  }
}

/** The timeout passed first. */
export class DeadlineError extends CacheGuardError {
  override message = "the cache gave no answer before the deadline";
}

type Values = Map<string, Buffer | null>;
type Reply = [status: Buffer | string, value: Buffer | null, detail: Buffer | number | null];

/** One call of the guard. */
interface Read extends Options {
  loader: BatchLoader;
  signatures?: ReadonlyMap<string, string | undefined>;
  arrived: number;
  deadline: number;
  found: Map<string, Buffer | null | RejectedError>;
  polls: Set<string>;
}

/** What one CG.GET per key leaves to do. A local lease has no token. */
interface Round {
  asked: number;
  tokens: Map<string, string | undefined>;
  busy: Map<string, number>;
  error?: Error;
}

/** The readers of one busy key, and the load that ended their wait, if it ran here. */
class Wait {
  loaded?: { asked: number; value: Buffer | null };
  end!: () => void;
  over = new Promise<void>((resolve) => (this.end = resolve));
}

export class CacheGuard {
  readonly #client: Client;
  readonly #onError: (error: unknown) => void;
  readonly #waits = new Map<string, Wait>();
  readonly #localLeases = new Map<string, number>();
  readonly #background = new Set<Promise<unknown>>();

  /** `onError` hears of what no reader can: a refresh or a fill that failed. */
  constructor(client: Client, options: { onError?: (error: unknown) => void } = {}) {
    this.#client = client;
    this.#onError = options.onError ?? console.warn.bind(console, "cacheguard:");
  }

  /** Gives the key's value, or null if its row is absent, as `loader(key)` does. */
  async getOrLoad(
    key: string,
    loader: Loader,
    options: Options & { signature?: string } = {},
  ): Promise<Buffer | null> {
    const loadOne = async (): Promise<Rows> => new Map([[key, await loader(key)]]);
    const signatures = new Map([[key, options.signature]]);
    const value = (await this.#run([key], loadOne, { ...options, signatures })).get(key);
    if (value instanceof RejectedError) throw value;
    return value ?? null;
  }

  /**
   * Reads a page, in order. `loader(missingKeys)` leaves absent rows out.
   * A key that an id rule or an allow-list rejects counts as absent, and spoils no page.
   */
  async getOrLoadMany(
    keys: readonly string[],
    loader: BatchLoader,
    options: Options & { signatures?: ReadonlyMap<string, string> } = {},
  ): Promise<Map<string, Buffer | null>> {
    const page: Values = new Map(keys.map((key) => [key, null]));
    for (const [key, value] of await this.#run([...page.keys()], loader, options)) {
      if (!(value instanceof RejectedError)) page.set(key, value);
      else if (!["id", "filter"].includes(value.reason)) throw value;
    }
    return page;
  }

  /** Waits for the loads that run in the background. Call it before closing the client. */
  async drain(): Promise<void> {
    while (this.#background.size > 0) await Promise.all(this.#background);
  }

  async #run(
    keys: string[],
    loader: BatchLoader,
    options: Options & Pick<Read, "signatures">,
  ): Promise<Read["found"]> {
    const { timeoutMs = TIMEOUT_MS, ttlMs } = options;
    if (ttlMs !== undefined && !(Number.isSafeInteger(ttlMs) && ttlMs > 0)) {
      throw new RangeError(`ttlMs must be a positive integer, not ${ttlMs}`);
    }
    const arrived = performance.now();
    const deadline = arrived + timeoutMs;
    const read: Read = {
      ...options,
      loader,
      arrived,
      deadline,
      found: new Map(),
      polls: new Set(),
    };
    const work = this.#read(read, keys);
    if (await endsWithin(work, timeoutMs)) return read.found;
    this.#detach(work);
    throw new DeadlineError();
  }

  /** The loop: ask for the keys, load those that fall to this reader, wait for the rest. */
  async #read(read: Read, keys: string[]): Promise<void> {
    try {
      while ((keys = keys.filter((key) => !read.found.has(key))).length > 0) {
        if (!(performance.now() < read.deadline)) throw new DeadlineError();
        const todo = await this.#ask(read, keys);
        const mustLoad = [...todo.tokens.keys()].some((key) => !read.found.has(key));
        // A reader that is about to load cannot poll for the others.
        this.#stopPolling(read, mustLoad ? undefined : todo.busy);
        if (mustLoad) {
          for (const [key, value] of await this.#load(read, todo)) read.found.set(key, value);
        } else if (todo.tokens.size > 0) {
          this.#detach(this.#load(read, todo));
        }
        if (todo.error) throw todo.error;
        if (todo.busy.size > 0 && !mustLoad) await this.#wait(read, todo.busy);
      }
    } finally {
      this.#stopPolling(read);
    }
  }

  /** Keeps an error for later, so that one bad key loses no other's token. */
  async #ask(read: Read, keys: string[]): Promise<Round> {
    const todo: Round = { asked: performance.now(), tokens: new Map(), busy: new Map() };
    const asks = keys.map(async (key) => [key, ...(await this.#get(read, key))] as const);
    for (const reply of await Promise.allSettled(asks)) {
      if (reply.status === "rejected") {
        todo.error = reply.reason as Error;
        continue;
      }
      const [key, word, value, bytes] = reply.value;
      const [status, detail] = [word.toString(), bytes?.toString()];
      if (["hit", "stale", "null", "refresh"].includes(status)) read.found.set(key, value);
      if (status === "load" || status === "refresh") todo.tokens.set(key, detail);
      if (status === "busy") todo.busy.set(key, Number(detail));
      if (status === "failed") todo.error = new LoadFailedError(key, Number(detail));
      if (status === "reject") read.found.set(key, new RejectedError(key, String(detail)));
    }
    return todo;
  }

  /** CG.GET, or where writes are refused, a reply of CG.PEEK put as CG.GET would have. */
  async #get(read: Read, key: string): Promise<Reply> {
    // BOUND frees the lease if the connection drops, so a resent CG.GET is granted it again.
    const args = ["BOUND"];
    const signature = read.signatures?.get(key);
    if (read.caller) args.push("CALLER", read.caller);
    if (signature) args.push("SIG", signature);
    try {
      return (await send(this.#client, "CG.GET", key, args)) as Reply;
    } catch (error) {
      if (!/^(READONLY|MISCONF|NOREPLICAS) /.test((error as Error).message)) throw error;
    }
    const value = (await send(this.#client, "CG.PEEK", key, [])) as Buffer | null;
    if (value) return ["hit", value, null];
    const now = performance.now();
    if ((this.#localLeases.get(key) ?? 0) > now) return ["busy", null, LOCAL_PAUSE_MS];
    this.#localLeases.set(key, now + LOCAL_LEASE_MS);
    return ["load", null, null];
  }

  /** Calls the loader once, and ends every token, whatever the loader does. */
  async #load(read: Read, todo: Round): Promise<Values> {
    let values: Values | undefined;
    try {
      const keys = [...todo.tokens.keys()];
      return (values = toValues(keys, await read.loader([...keys])));
    } finally {
      const ends = [...todo.tokens].map(async ([key, token]) => {
        if (token) await this.#fill(read, key, token, values?.get(key));
      });
      const refused = (await Promise.allSettled(ends)).find((end) => end.status === "rejected");
      for (const key of todo.tokens.keys()) {
        this.#localLeases.delete(key);
        this.#wake(key, values && { asked: todo.asked, value: values.get(key) ?? null });
      }
      if (refused) this.#onError(refused.reason);
    }
  }

  #fill(read: Read, key: string, token: string, value?: Buffer | null): Promise<unknown> {
    if (value === undefined) return send(this.#client, "CG.FAIL", key, [token]);
    if (value === null) return send(this.#client, "CG.FILLNULL", key, [token]);
    const expiry = read.ttlMs ? ["PX", String(read.ttlMs)] : [];
    return send(this.#client, "CG.FILL", key, [token, value, ...expiry]);
  }

  /** A key's first reader pauses, to poll again. The others sleep until it is done. */
  async #wait(read: Read, busy: Round["busy"]): Promise<void> {
    const waits = new Map<string, Wait>();
    let pauseMs = read.deadline - performance.now();
    for (const [key, hintMs] of busy) {
      if (!this.#waits.has(key)) read.polls.add(key);
      if (read.polls.has(key)) pauseMs = Math.min(pauseMs, hintMs);
      const wait = this.#waits.get(key) ?? new Wait();
      this.#waits.set(key, wait);
      waits.set(key, wait);
    }
    await endsWithin(waits.values().next().value?.over, pauseMs);
    for (const [key, { loaded }] of waits) {
      // A load that began before this reader came may have missed a write that it has seen.
      if (loaded && loaded.asked > read.arrived) read.found.set(key, loaded.value);
    }
  }

  #stopPolling(read: Read, keep?: Round["busy"]): void {
    for (const key of read.polls) {
      if (keep?.has(key)) continue;
      read.polls.delete(key);
      this.#wake(key);
    }
  }

  #wake(key: string, loaded?: Wait["loaded"]): void {
    const wait = this.#waits.get(key);
    if (!wait) return;
    this.#waits.delete(key);
    wait.loaded = loaded;
    wait.end();
  }

  #detach(work: Promise<unknown>): void {
    const tracked = work
      .catch((error: unknown) => {
        if (!(error instanceof CacheGuardError)) this.#onError(error);
      })
      .finally(() => this.#background.delete(tracked));
    this.#background.add(tracked);
  }
}

function toValues(keys: string[], rows: Rows): Values {
  const values: Values = new Map(keys.map((key) => [key, null]));
  for (const [key, row] of rows) {
    // Rows filed under the wrong names would all be cached as absent.
    if (!values.has(key)) {
      throw new RangeError(`the loader returned ${JSON.stringify(key)}, not one of its keys`);
    }
    if (typeof row === "string" || row instanceof Uint8Array) values.set(key, Buffer.from(row));
    else if (row != null)
      throw new TypeError(`the loader returned ${typeof row}, not bytes or text`);
  }
  return values;
}

async function endsWithin(work: Promise<void> | undefined, ms: number): Promise<boolean> {
  let timer: NodeJS.Timeout | undefined;
  const late = new Promise((resolve) => {
    timer = setTimeout(resolve, Math.max(0, Math.min(ms, LONGEST_TIMER_MS)), "late");
  });
  try {
    return (await Promise.race([work, late])) !== "late";
  } finally {
    clearTimeout(timer);
  }
}

/** The public calls. */

import type { Adapter } from "./adapters/adapter.js";
import { sharedTimer } from "./async.js";
import { type CachedFunction, cachedFunction } from "./cached.js";
import { Call } from "./call.js";
import { BYTES, type Codec, encode } from "./codec.js";
import { Load, olderView } from "./context.js";
import { Core, tryToDecode } from "./core.js";
import { closedError, DeadlineError, RejectedError } from "./errors.js";
import {
  type BatchLoader,
  type CachedOptions,
  type CallOptions,
  checkDuration,
  checkStrings,
  checkTimeout,
  type GuardOptions,
  type InvalidateOptions,
  type KeyOptions,
  type Loader,
  type PageOptions,
  type Row,
  type SetOptions,
  type Tag,
  toSettings,
  toTags,
  viewOf,
  wholeMs,
} from "./options.js";
import { type Invalidation, ofTags } from "./outage/invalidations.js";
import { ageArguments, gateArguments, tagArguments, toAnswer } from "./protocol.js";
import { type Query, Reader } from "./reader.js";
import type { Stats } from "./stats.js";
import { MemoryAdapter } from "./testing/memory.js";

// After so many misses in a row, a read begins with CG.GET, which saves a round trip.
const MISSES_TO_EXPECT_MORE = 2;

/** The option that gives a call values of a type, in place of bytes. */
export interface WithCodec<T> {
  /** Such as `json()`. */
  codec: Codec<T>;
}
type AnyCodec = Partial<WithCodec<unknown>>;

/**
 * Reads through the cacheguard module. Make one for each client, with the class that
 * `cacheguard/ioredis` or `cacheguard/node-redis` exports, and share it.
 */
export class CacheGuard {
  readonly #core: Core;
  #closing?: Promise<void>;

  /** @internal */
  constructor(adapter: Adapter, options: GuardOptions = {}) {
    if (typeof adapter.isReply !== "function") {
      throw new TypeError('import CacheGuard from "cacheguard/ioredis" or "cacheguard/node-redis"');
    }
    this.#core = new Core(adapter, toSettings(options));
  }

  /** A guard with no Redis and no policies, for an application's unit tests. */
  static inMemory(options: GuardOptions = {}): CacheGuard {
    return new CacheGuard(new MemoryAdapter(toSettings(options).maxLoadMs), options);
  }

  /** Gives the key's value, or null if its row is absent, as `loader(key)` does. */
  getOrLoad<T>(
    key: string,
    loader: Loader<T>,
    options: KeyOptions & WithCodec<T>,
  ): Promise<T | null>;
  /** The same for bytes. */
  getOrLoad(key: string, loader: Loader, options?: KeyOptions): Promise<Buffer | null>;
  async getOrLoad(key: string, loader: Loader<unknown>, options: KeyOptions & AnyCodec = {}) {
    const core = this.#core;
    const { codec = BYTES, caller, signature, timeoutMs } = options;
    if (typeof key !== "string") throw new TypeError(`keys must be strings, not ${typeof key}`);
    checkDuration("ttlMs", options.ttlMs);
    checkTimeout(timeoutMs);
    const tags = options.tags ? toTags(options.tags) : [];
    const viewBegan = viewOf(options.ageMs);

    if (this.#closing) this.#checkOpen();

    // A hit is answered before the read is set up to load or wait.
    let begun: Query["begun"];
    if (!Load.current() && !options.signal?.aborted && (timeoutMs ?? 1) > 0) {
      const args = gateArguments(caller, signature);
      const isKept = core.local && args.length === 0;
      if (isKept) {
        const turn = core.turnIfDue();
        if (turn) await turn;
        const hit = core.findLocally(key, codec);
        if (hit) {
          core.count(key, "local");
          return hit.value;
        }
      }
      const call = new Call(options);
      begun = { call };
      try {
        if (core.missesInARow < MISSES_TO_EXPECT_MORE) {
          // A hit with no local level is spared the promises of `look`.
          begun.event = isKept
            ? await call.wait(core.look(key, args, call), sharedTimer)
            : toAnswer(key, await call.wait(core.read(key, args, call, true), sharedTimer));
        }
      } catch (error) {
        // If it is the caller that has gone, the reader finds that at its first step.
        begun.event = core.toFailure(key, error);
      }
      const { event } = begun;
      if (event?.status === "hit" || event?.status === "null") {
        core.missesInARow = 0;
        const hit = tryToDecode(event.value, codec);
        if (hit) {
          core.count(key, event.status);
          return hit.value;
        }
      }
    }

    const found = await new Reader(core, {
      keys: [key],
      loader: async () => new Map([[key, await loader(key)]]),
      codec,
      options,
      tagsOf: () => tags,
      signatureOf: () => signature,
      viewBegan,
      begun,
    }).run();
    const value = found.get(key)?.value;
    if (value instanceof RejectedError) throw value;
    return value;
  }

  /**
   * Reads a page, in order, with one call of `loader(missingKeys)`.
   * A key that an id rule or an allow-list rejects counts as absent, and spoils no page.
   */
  getOrLoadMany<T>(
    keys: readonly string[],
    loader: BatchLoader<T>,
    options: PageOptions & WithCodec<T>,
  ): Promise<Map<string, T | null>>;
  /** The same for bytes. */
  getOrLoadMany(
    keys: readonly string[],
    loader: BatchLoader,
    options?: PageOptions,
  ): Promise<Map<string, Buffer | null>>;
  async getOrLoadMany(
    keys: readonly string[],
    loader: BatchLoader<unknown>,
    options: PageOptions & AnyCodec = {},
  ) {
    checkStrings("keys", keys);
    if (Array.isArray(options.tags)) throw new TypeError("a page's tags must be a Map by key");
    checkDuration("ttlMs", options.ttlMs);
    checkTimeout(options.timeoutMs);
    this.#checkOpen();
    const page = new Map<string, unknown>(keys.map((key) => [key, null]));
    const tags = new Map(keys.map((key) => [key, toTags(options.tags?.get(key))]));
    const found = await new Reader(this.#core, {
      keys: [...page.keys()],
      loader,
      codec: options.codec ?? BYTES,
      options,
      tagsOf: (key) => tags.get(key) ?? [],
      signatureOf: (key) => options.signatures?.get(key),
      viewBegan: viewOf(options.ageMs),
    }).run();
    for (const [key, { value }] of found) {
      if (!(value instanceof RejectedError)) page.set(key, value);
      else if (!["id", "filter"].includes(value.reason)) throw value;
    }
    return page;
  }

  /**
   * Gives a function that caches what `load` returns under `key(...args)`, as JSON by default.
   * Build the key with `cacheKey`. Both functions get the caller's `this`.
   */
  cached<A extends unknown[], T, This = unknown>(
    key: (this: This, ...args: A) => string,
    load: (this: This, ...args: A) => Row<T> | Promise<Row<T>>,
    options: CachedOptions<A, T, This> = {},
  ): CachedFunction<A, T, This> {
    return cachedFunction(this, key, load, options);
  }

  /** Stores a value, or for null that the row is absent, and voids a load under way. */
  set<T>(key: string, value: Row<T>, options: SetOptions & WithCodec<T>): Promise<void>;
  /** The same for bytes or text. */
  set(key: string, value: Row, options?: SetOptions): Promise<void>;
  async set(key: string, value: unknown, options: SetOptions & AnyCodec = {}) {
    checkStrings("keys", [key]);
    checkDuration("ttlMs", options.ttlMs);
    const viewBegan = olderView(viewOf(options.ageMs), Load.current()?.fields.viewBegan);
    const bytes = encode(options.codec ?? BYTES, value);
    const args = [
      ...(bytes ? [bytes] : []),
      // A null lives for its policy's NULLTTL.
      ...(bytes && options.ttlMs ? ["PX", String(wholeMs(options.ttlMs))] : []),
      ...ageArguments(viewBegan, performance.now()),
      ...tagArguments(toTags(options.tags)),
    ];
    options.signal?.throwIfAborted();
    const [name, failed] = [bytes ? "CG.SET" : "CG.SETNULL", new AbortController()];
    const send = () => this.#core.server.send(name, key, args, { givenUp: failed.signal });
    try {
      await this.#write(options, [key], [], (call) => call.wait(this.#core.unlessDown(key, send)));
    } catch (error) {
      // The client would send it when it has reconnected, perhaps after an invalidation.
      failed.abort();
      throw error;
    }
  }

  /**
   * Drops a key, several keys, or keys and tags. Call it after the database has committed.
   * If Redis cannot take it now, it throws, and is also sent again until it lands.
   */
  async invalidate(
    target: string | readonly string[] | InvalidateOptions,
    more: Omit<InvalidateOptions, "keys"> = {},
  ): Promise<void> {
    const isKeys = typeof target !== "object" || Array.isArray(target);
    const given = (isKeys ? { keys: [target].flat() } : target) as InvalidateOptions;
    const { keys = [], tags, soft, holdMs, timeoutMs, signal, ...unknown } = { ...given, ...more };
    // A misspelt field would invalidate nothing, in silence.
    const [misspelt] = Object.keys(unknown);
    if (misspelt) throw new TypeError(`invalidate has no option ${JSON.stringify(misspelt)}`);
    checkStrings("keys", keys);
    if (holdMs !== 0) checkDuration("holdMs", holdMs);
    const args = [...(soft ? ["SOFT"] : []), ...(holdMs ? ["HOLD", String(wholeMs(holdMs))] : [])];
    const allTags = toTags(tags);
    const all = [
      ...keys.map((key): Invalidation => ({ command: "CG.DEL", key, args })),
      ...ofTags(allTags, args),
    ];
    await this.#write({ timeoutMs, signal }, [...keys], allTags, (call) =>
      this.#core.invalidations.send(all, call),
    );
  }

  /**
   * Says that a row was inserted: its id joins the allow-list, and its key is dropped.
   * Call it before the commit and after it. It is retried as `invalidate` is.
   */
  async admit(key: string, options: CallOptions = {}): Promise<void> {
    checkStrings("keys", [key]);
    const admission: Invalidation = { command: "CG.ADMIT", key, args: [] };
    await this.#write(options, [key], [], (call) =>
      this.#core.invalidations.send([admission], call),
    );
  }

  /** Gives this guard's counts since it was made. */
  stats(): Stats {
    return { ...this.#core.stats, localBytes: this.#core.local?.bytes ?? 0 };
  }

  /** Waits for the fills and refreshes that run in the background. */
  drain(): Promise<void> {
    return this.#core.background.drain();
  }

  /** Drains, and closes the guard's own connections. Call it before closing the client. */
  close(): Promise<void> {
    return (this.#closing ??= this.drain().then(() => this.#core.close()));
  }

  /** However the write fares, it drops the local entries of its keys and tags. */
  async #write(
    options: CallOptions,
    keys: string[],
    tags: Tag[],
    send: (call: Call) => Promise<unknown>,
  ) {
    const core = this.#core;
    this.#checkOpen();
    checkTimeout(options.timeoutMs);
    try {
      await send(new Call(options));
    } catch (error) {
      if (error instanceof DeadlineError) core.stats.deadlines++;
      throw core.server.explain(error);
    } finally {
      for (const key of keys) core.local?.dropKey(key);
      core.local?.dropTags(tags);
    }
  }

  /** The loads that `close` waits for may still read. */
  #checkOpen(): void {
    const isNested = () => Load.current()?.enclosing(this.#core).length;
    if (this.#core.isClosed || (this.#closing && !isNested())) throw closedError();
  }
}

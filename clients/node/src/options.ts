/** The types of the public calls' arguments, and their checks. */

import type { Codec } from "./codec.js";
import type { Observer } from "./stats.js";

/** A row's value; null or undefined if there is no such row. Text is stored as UTF-8. */
export type Row<T = Uint8Array | string> = T | null | undefined;
/** Gives the row of one key. */
export type Loader<T = Uint8Array | string> = (key: string) => Row<T> | Promise<Row<T>>;
/** Leaves absent rows out. An `Error` in a row's place fails that key alone. */
export type BatchLoader<T = Uint8Array | string> = (keys: string[]) => Rows<T> | Promise<Rows<T>>;
/** A page's rows, by key. */
export type Rows<T> = ReadonlyMap<string, Row<T> | Error>;

/** The options of a guard. */
export interface GuardOptions {
  /** Hears of what no reader can, such as a refresh that failed. Default: `console.warn`. */
  onError?: (error: unknown) => void;
  /** Hears how each key was answered, and wraps each call of a loader. */
  observer?: Observer;
  /** For a client that has no key prefix of its own. */
  keyPrefix?: string;
  /** How many loads may run at once while Redis is down. Default: 0, and reads then throw. */
  fallbackLoads?: number;
  /** With `fallbackLoads`, how long a server may be silent before it is down. Default: 1000. */
  breakerTimeoutMs?: number;
  /** How long a load's lease is renewed. Default: 60,000. */
  maxLoadMs?: number;
  /** The most connections of the guard's own to each primary. It never uses more than three. */
  waitConnections?: number;
  /**
   * The reader that finds a refresh due returns the old value at once, and its loader runs after
   * the call has ended. Default: false, or true with `runRefresh`.
   */
  backgroundRefresh?: boolean;
  /** How many background refreshes run at once. Default: 32. */
  maxRefreshes?: number;
  /** Memory for the local level, which keeps values and nulls in this process. Default: 0, none. */
  localBytes?: number;
  /** The longest that the local level serves an entry. Default: 10,000. */
  localTtlMs?: number;
  /** Runs each background refresh. It must call `refresh` once, at once or from its own queue. */
  runRefresh?: (refresh: () => Promise<void>) => unknown;
}

/** What every call that reaches Redis takes. */
export interface CallOptions {
  /** Default: 10,000. The time that the call's own loader takes does not count. */
  timeoutMs?: number;
  /** Cancels the call. A loader finds it with `loadSignal()`. */
  signal?: AbortSignal;
}

interface AgeOption {
  /** How long before this call its view of the database began, as in a transaction. */
  ageMs?: number;
}

/** What every read takes. */
export interface Options extends CallOptions, AgeOption {
  /** How long a loaded value is fresh, if not for its policy's TTL. */
  ttlMs?: number;
  /** Who asks, for the server's suspects and bans. */
  caller?: string;
}

/** The options of `getOrLoad`. */
export interface KeyOptions extends Options {
  /** The key's signature, from `CG.SIGN`. */
  signature?: string;
  /** The tags of a value that this read loads. */
  tags?: readonly string[];
}

/** The options of `getOrLoadMany`. */
export interface PageOptions extends Options {
  /** Each key's signature. */
  signatures?: ReadonlyMap<string, string>;
  /** Each key's tags. */
  tags?: ReadonlyMap<string, readonly string[]>;
}

/** The options of `cached`. */
export interface CachedOptions<A extends unknown[], T, This = unknown> extends Omit<
  Options,
  "signal" | "ageMs"
> {
  /** A list, or a function of the call's arguments. */
  tags?: readonly string[] | ((this: This, ...args: A) => readonly string[]);
  /** As for a read, or a function of the call's arguments. */
  ageMs?: number | ((this: This, ...args: A) => number | undefined);
  /** Default: JSON. */
  codec?: Codec<T>;
}

/** The options of `set`. */
export interface SetOptions extends CallOptions, AgeOption {
  /** How long the value is fresh, if not for its policy's TTL. */
  ttlMs?: number;
  /** The value's tags. */
  tags?: readonly string[];
}

/** What `invalidate` drops, and how. */
export interface InvalidateOptions extends CallOptions {
  /** The keys to drop. */
  keys?: readonly string[];
  /** Every value with one of these tags is dropped. */
  tags?: readonly string[];
  /** Where the policy has a STALE window, readers keep the old value while one refreshes. */
  soft?: boolean;
  /** What is loaded in the next `holdMs` is fresh only until they end. */
  holdMs?: number;
}

// Twice the default lease, so that a reader outlasts a loader that hangs.
export const TIMEOUT_MS = 10_000;
const MAX_TAG_BYTES = 512;
// The server's limit on a duration: 36,500 days.
const MAX_DURATION_MS = 36_500 * 86_400_000;

export type Settings = Required<Omit<GuardOptions, "observer">> & { observer?: Observer };

export function toSettings(options: GuardOptions): Settings {
  const count = (name: keyof GuardOptions, value: number, least: number) => {
    if (Number.isSafeInteger(value) && value >= least) return value;
    throw new RangeError(`${name} must be an integer of at least ${least}, not ${value}`);
  };
  const ms = (name: keyof GuardOptions, value: number) => {
    if (Number.isFinite(value) && value > 0) return wholeMs(Math.min(value, MAX_DURATION_MS));
    throw new RangeError(`${name} must be a positive number, not ${value}`);
  };
  return {
    onError: options.onError ?? console.warn.bind(console, "cacheguard:"),
    observer: options.observer,
    keyPrefix: options.keyPrefix ?? "",
    fallbackLoads: count("fallbackLoads", options.fallbackLoads ?? 0, 0),
    breakerTimeoutMs: ms("breakerTimeoutMs", options.breakerTimeoutMs ?? 1000),
    maxLoadMs: ms("maxLoadMs", options.maxLoadMs ?? 60_000),
    waitConnections: count("waitConnections", options.waitConnections ?? 16, 1),
    backgroundRefresh: options.backgroundRefresh ?? options.runRefresh !== undefined,
    maxRefreshes: count("maxRefreshes", options.maxRefreshes ?? 32, 1),
    localBytes: count("localBytes", options.localBytes ?? 0, 0),
    localTtlMs: ms("localTtlMs", options.localTtlMs ?? 10_000),
    runRefresh: options.runRefresh ?? ((refresh) => refresh()),
  };
}

export function checkDuration(name: string, ms: number | undefined): void {
  if (ms === undefined || (Number.isFinite(ms) && ms > 0 && ms <= MAX_DURATION_MS)) return;
  throw new RangeError(`${name} must be a positive number, up to 36,500 days, not ${ms}`);
}

/** When the view of a call that starts now began, as a time of `performance.now()`. */
export function viewOf(ms: number | undefined): number | undefined {
  if (ms === undefined) return undefined;
  if (Number.isFinite(ms) && ms >= 0 && ms < MAX_DURATION_MS) return performance.now() - ms;
  throw new RangeError(`ageMs must be a number from 0 to 36,500 days, not ${ms}`);
}

/** The server takes neither fractions, such as that of 16.1 * 1000, nor 0. */
export function wholeMs(ms: number): number {
  return Math.max(1, Math.round(ms));
}

/** One that is used up, or has no end, is fine. */
export function checkTimeout(ms: number | undefined): void {
  if (ms === undefined || (typeof ms === "number" && !Number.isNaN(ms))) return;
  throw new TypeError(`timeoutMs must be a number, not the ${typeof ms} ${ms}`);
}

/** A string in a list's place would be taken letter by letter. */
export function checkStrings(name: string, list: readonly string[]): void {
  if (Array.isArray(list) && list.every((item) => typeof item === "string")) return;
  throw new TypeError(`${name} must be an array of strings`);
}

/** A tag's bytes, one character for each, since a tag that is inherited may not be UTF-8. */
export type Tag = string & { readonly latin1: true };

export function toTags(tags: readonly string[] = []): Tag[] {
  checkStrings("tags", tags);
  return tags.map((tag) => {
    const bytes = Buffer.from(tag);
    if (bytes.length > MAX_TAG_BYTES) {
      throw new RangeError(`a tag has at most ${MAX_TAG_BYTES} bytes, not ${bytes.length}`);
    }
    return bytes.toString("latin1") as Tag;
  });
}

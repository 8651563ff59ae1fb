import { dontCache } from "./context.js";
import type { CacheGuard } from "./guard.js";
import { json } from "./json.js";
import { type CachedOptions, checkDuration, type Row } from "./options.js";

/** A function whose results are cached. */
export interface CachedFunction<A extends unknown[], T, This = unknown> {
  /** Gives the result, or null for an absent row. */
  (this: This, ...args: A): Promise<T | null>;
  /** The key of a call. If the key function uses `this`, write `f.key.call(object, ...)`. */
  key(...args: A): string;
  /** Drops the value of a call. It takes `this` as `key` does. */
  invalidate(...args: A): Promise<void>;
}

export function cachedFunction<A extends unknown[], T, This>(
  guard: CacheGuard,
  keyOf: (this: This, ...args: A) => string,
  load: (this: This, ...args: A) => Row<T> | Promise<Row<T>>,
  options: CachedOptions<A, T, This>,
): CachedFunction<A, T, This> {
  checkDuration("ttlMs", options.ttlMs);
  const { tags, ageMs, timeoutMs, ttlMs, caller, codec = json<T>() } = options;

  async function read(this: This, ...args: A): Promise<T | null> {
    const key = keyOf.apply(this, args);
    const ownTags = typeof tags === "function" ? tags.apply(this, args) : tags;
    const loader = () => {
      checkTexts([key, ...(ownTags ?? [])], args);
      return load.apply(this, args);
    };
    return guard.getOrLoad(key, loader, {
      timeoutMs,
      ttlMs,
      caller,
      codec,
      tags: ownTags,
      ageMs: typeof ageMs === "function" ? ageMs.apply(this, args) : ageMs,
    });
  }
  // In `object.f.key()`, `this` is `f`. Fields read from that would make a wrong key in silence.
  function key(this: unknown, ...args: A): string {
    return keyOf.apply((this === read ? undefined : this) as This, args);
  }
  async function invalidate(this: unknown, ...args: A): Promise<void> {
    await guard.invalidate([key.apply(this, args)], { timeoutMs });
  }
  return Object.assign(read, { key, invalidate });
}

/** It runs before each load. So nothing is ever stored under such a key, and no hit needs it. */
function checkTexts(texts: string[], args: unknown[]): void {
  const isGiven = (arg: unknown) => typeof arg === "string" && arg.includes("[object ");
  const bad = texts.find((text) => /\[object [A-Z]\w*\]/.test(text));
  if (bad === undefined || args.some(isGiven)) return;
  dontCache();
  throw new TypeError(`${JSON.stringify(bad)} was made from a whole object: name a field of it`);
}

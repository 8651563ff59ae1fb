/** Calls the application's loader, and turns what it gives into a result for each key. */

import { ignore } from "./async.js";
import { encode } from "./codec.js";
import { Load, type LoadFields } from "./context.js";
import type { Core } from "./core.js";
import type { Tag } from "./options.js";
import type { Event } from "./read.js";
import type { Reader } from "./reader.js";
import type { Outcome } from "./stats.js";

export interface LoadedRow {
  bytes: Buffer | null;
  value: unknown;
  tags: readonly Tag[];
}

export type Result = { key: string } & (LoadedRow | { error: unknown });

/** A load inside the read, unless `fields` say otherwise. */
export function newLoad(reader: Reader, keys: string[], fields: Partial<LoadFields>): Load {
  const { core: owner, parent, viewBegan, call } = reader;
  return new Load({ owner, keys, parent, signals: call.signals, viewBegan, ...fields });
}

/** Gives a result for each of the load's keys, in their order. It never rejects. */
export async function callLoader({ core, query }: Reader, load: Load): Promise<Result[]> {
  const { keys, parent } = load.fields;
  const toResult = (key: string, row: unknown): Result => {
    if (row instanceof Error) return { key, error: row };
    try {
      const bytes = encode(query.codec, row);
      // This reader gets what the others will get, in a copy of its own.
      const value = bytes && query.codec.decode(Buffer.from(bytes));
      return { key, bytes, value, tags: [...query.tagsOf(key), ...load.tags] };
    } catch (error) {
      load.passes = true;
      throw error;
    }
  };
  try {
    const rows = await observed(core, keys, () => load.run(() => query.loader([...keys])));
    const wanted = new Set(keys);
    for (const key of rows.keys()) {
      // Rows filed under the wrong names would all be cached as absent.
      if (wanted.has(key)) continue;
      throw new RangeError(`the loader returned ${JSON.stringify(key)}, not one of its keys`);
    }
    return keys.map((key) => toResult(key, rows.get(key)));
  } catch (error) {
    if (!load.isCancelled) core.stats.loadErrors++;
    return keys.map((key) => ({ key, error }));
  } finally {
    // Also if the outer loader catches this one's error.
    if (load.passes && parent) parent.isShort = true;
  }
}

export function toEvent(load: Load, result: Result, outcome: Outcome, isShort: boolean): Event {
  const { key } = result;
  if ("error" in result) {
    return { key, status: load.passes ? "error" : "the database failed", error: result.error };
  }
  return {
    key,
    status: "found",
    found: { value: result.value, outcome, tags: result.tags, isShort },
  };
}

/** Whatever the observer does, the loader runs once, and its own result is the one that counts. */
function observed<T>(core: Core, keys: readonly string[], loader: () => Promise<T>): Promise<T> {
  const { observer } = core.settings;
  if (!observer?.load) return loader();
  let result: Promise<T> | undefined;
  const run = () => {
    (result ??= loader()).catch(ignore);
    return result;
  };
  return new Promise((resolve) => resolve(observer.load?.([...keys], run)))
    .catch(async (error: unknown) => {
      const loadersError = await result?.then(ignore, (thrown: unknown) => thrown);
      if (error !== loadersError) core.report(error);
    })
    .then(run);
}

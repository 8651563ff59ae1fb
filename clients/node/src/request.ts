/** What one read asks for, and what it has found. */

import type { Argument } from "./adapter.js";
import { olderView } from "./age.js";
import { Call } from "./call.js";
import { type Codec, encode } from "./codec.js";
import { Load } from "./context.js";
import type { Core } from "./core.js";
import { RecursiveLoadError } from "./errors.js";
import { gateArguments } from "./hit.js";
import { SHORT_MS } from "./leases.js";
import type { BatchLoader, Options, Tag } from "./options.js";
import type { Answer } from "./server.js";

export interface RequestOptions extends Options {
  codec: Codec<unknown>;
  signatures?: ReadonlyMap<string, string | undefined>;
  tags: ReadonlyMap<string, readonly Tag[]>;
  viewBegan?: number;
  /** If the one key's CG.READ was sent already, its call and its reply. */
  first?: { call: Call; answer: Promise<Answer> };
}

export interface Found {
  /** For `rejected`, the error. */
  value: unknown;
  outcome: "hits" | "stale" | "nulls" | "loads" | "fallbacks" | "rejected";
  tags: readonly Tag[];
  /** What is built from it must not be fresh for more than a second. */
  short: boolean;
}

export interface LoadedRow {
  bytes: Buffer | null;
  value: unknown;
  tags: readonly Tag[];
}

export type Rows = Map<string, LoadedRow | Error>;

export function isShort(answer: Answer): boolean {
  return answer.freshMs >= 0 && answer.freshMs <= SHORT_MS;
}

export class Request {
  readonly core: Core;
  readonly keys: readonly string[];
  readonly options: RequestOptions;
  readonly call: Call;
  /** The load whose loader makes this read, of any guard. */
  readonly parent = Load.current();
  readonly found = new Map<string, Found>();
  /** A key's error is thrown once the other keys' tokens have been used. */
  failure?: { error: unknown };
  readonly viewBegan?: number;
  /** The latest call of the loader inside this read. */
  loading?: Promise<unknown>;
  readonly #loader: BatchLoader<unknown>;

  constructor(core: Core, keys: string[], loader: BatchLoader<unknown>, options: RequestOptions) {
    this.core = core;
    this.keys = keys;
    this.options = options;
    this.call = options.first?.call ?? new Call(options, this.parent?.fields.signal);
    this.viewBegan = olderView(options.viewBegan, this.parent?.fields.viewBegan);
    this.#loader = loader;
    for (const { fields } of this.parent?.enclosing(core) ?? []) {
      const own = keys.find((key) => fields.keys.includes(key));
      if (own !== undefined) throw new RecursiveLoadError(own);
    }
  }

  /** The nearest load of this guard that still waits for this read. */
  get outer(): Load | undefined {
    return this.parent?.enclosing(this.core)[0];
  }

  /** The options that CG.READ and CG.GET share. */
  args(key: string): Argument[] {
    const args = gateArguments(this.options.caller, this.options.signatures?.get(key));
    if (this.parent) args.push("META");
    return args;
  }

  decode(bytes: Buffer | null): unknown {
    return bytes && this.options.codec.decode(bytes);
  }

  fail(error: unknown): void {
    this.failure ??= { error };
  }

  /** Calls the loader inside this read, whose timeout does not count that time. */
  async load(load: Load): Promise<Rows> {
    try {
      return await (this.loading = this.call.untimed(() => this.callLoader(load)));
    } finally {
      if (load.passes && this.parent) this.parent.short = true;
    }
  }

  /** Gives a row or an error for each of the load's keys. */
  async callLoader(load: Load): Promise<Rows> {
    const { keys } = load.fields;
    try {
      const rows = await load.run(() => this.#loader([...keys]));
      const wanted = new Set(keys);
      for (const key of rows.keys()) {
        // Rows filed under the wrong names would all be cached as absent.
        if (wanted.has(key)) continue;
        throw new RangeError(`the loader returned ${JSON.stringify(key)}, not one of its keys`);
      }
      return new Map(keys.map((key) => [key, this.#toRow(load, key, rows.get(key))]));
    } catch (error) {
      if (!load.fields.signal.aborted) this.core.stats.loadErrors++;
      throw error;
    }
  }

  #toRow(load: Load, key: string, row: unknown): LoadedRow | Error {
    if (row instanceof Error) return row;
    const tags = [...(this.options.tags.get(key) ?? []), ...load.tags];
    try {
      const bytes = encode(this.options.codec, row);
      // This reader gets what the others will get, in a copy of its own.
      return { bytes, tags, value: this.decode(bytes && Buffer.from(bytes)) };
    } catch (error) {
      load.passes = true;
      throw error;
    }
  }
}

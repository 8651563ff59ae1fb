/** Loads with no lease, while Redis is down or refuses writes. Nothing is stored. */

import { ignore, nextEvent, orAbort, Semaphore, waitAtMost } from "./async.js";
import { Load } from "./context.js";
import { LoadFailedError } from "./errors.js";
import type { LoadedRow, Request } from "./request.js";

// The server's default BACKOFF.
const RETRY_AFTER_MS = 100;

export class Fallback {
  readonly #slots?: Semaphore;
  /** The one load of each key. */
  readonly #running = new Map<string, Promise<void>>();
  readonly #readers = new Map<string, Set<Request>>();
  /** Readers that waited for a load that they could not have. They wait for no other. */
  readonly #alone = new WeakSet<Request>();

  /** With a `limit` of 0, only one load per key holds. */
  constructor(limit: number) {
    if (limit > 0) this.#slots = new Semaphore(limit);
  }

  async read(request: Request, keys: readonly string[]): Promise<void> {
    const missing = () => (request.failure ? [] : keys.filter((key) => !request.found.has(key)));
    const free = () =>
      missing().filter((key) => this.#alone.has(request) || !this.#running.has(key));
    for (const key of keys) {
      this.#readers.set(key, (this.#readers.get(key) ?? new Set()).add(request));
    }
    try {
      for (let [key] = missing(); key !== undefined; [key] = missing()) {
        request.call.throwIfGone();
        const running = free().length === 0 && this.#running.get(key);
        await (running ? orAbort(running, request.call.gone) : this.#loadInSlot(request, free));
      }
    } finally {
      for (const key of keys) {
        const readers = this.#readers.get(key);
        readers?.delete(request);
        if (readers?.size === 0) this.#readers.delete(key);
      }
    }
  }

  /** Keys are claimed only with a slot in hand, or a nested read could wait for its own slot. */
  async #loadInSlot(request: Request, free: () => string[]): Promise<void> {
    const { core, call } = request;
    const slots = request.outer?.fields.hasSlot ? undefined : this.#slots;
    await slots?.acquire(call.gone);
    const keys = free();
    if (keys.length === 0 || call.isGone) return slots?.release();

    const { outer } = request;
    const load = new Load({
      owner: core,
      keys,
      parent: request.parent,
      token: outer?.fields.token,
      hasSlot: this.#slots !== undefined,
      signal: call.cancelled,
      viewBegan: request.viewBegan,
    });
    const claimed = keys.filter((key) => !this.#running.has(key));
    const loaded = this.#load(request, load);
    const { maxLoadMs } = core.settings;
    const running = waitAtMost(maxLoadMs, loaded).then(() => {
      for (const key of claimed) this.#running.delete(key);
    });
    for (const key of claimed) this.#running.set(key, running);
    const ended = running.then(() => waitAtMost(maxLoadMs, load.placeReturned()));
    ended.then(() => slots?.release(), ignore);
    outer?.lendPlace(ended);
    await Promise.all([loaded, running]);
  }

  async #load(request: Request, load: Load): Promise<void> {
    const started = nextEvent();
    const rows = await request.load(load).catch((error: unknown) => request.fail(error));
    for (const key of load.fields.keys) {
      const result = rows?.get(key);
      const row = result instanceof Error ? undefined : result;
      if (result instanceof Error) request.fail(result);
      if (row) request.found.set(key, { ...row, outcome: "fallbacks", short: true });
      // After a cancelled load, another reader loads.
      if (!row && load.fields.signal.aborted) continue;
      for (const reader of this.#readers.get(key) ?? []) {
        if (reader === request || reader.found.has(key) || this.#alone.has(reader)) continue;
        if (load.passes || request.viewBegan !== undefined) this.#alone.add(reader);
        // A load that began before a reader came may have missed a write that it has seen.
        else if (reader.call.arrived < started) share(reader, key, row);
      }
    }
  }
}

function share(reader: Request, key: string, row: LoadedRow | undefined): void {
  if (!row) {
    reader.core.stats.failed++;
    return reader.fail(new LoadFailedError(key, RETRY_AFTER_MS));
  }
  try {
    const value = reader.decode(row.bytes && Buffer.from(row.bytes));
    reader.found.set(key, { value, outcome: "fallbacks", tags: row.tags, short: true });
  } catch (error) {
    reader.fail(error);
  }
}

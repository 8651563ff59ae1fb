/** Loads with no lease, while Redis is down or refuses writes. Nothing is stored. */

import { waitAtMost } from "../async.js";
import { nextEvent, Semaphore } from "../call.js";
import type { Load } from "../context.js";
import { callLoader, newLoad, type Result, toEvent } from "../loader.js";
import type { Event } from "../read.js";
import type { Reader } from "../reader.js";

// The server's default BACKOFF.
const RETRY_AFTER_MS = "100";

interface Waiter {
  reader: Reader;
  events: Map<string, Event>;
  /** It waited for a load that it could not have, and waits for no other. */
  isAlone: boolean;
}

export class Fallback {
  readonly #slots?: Semaphore;
  /** The one load of each key. */
  readonly #running = new Map<string, Promise<void>>();
  readonly #waiters = new Map<string, Set<Waiter>>();

  /** With a `limit` of 0, only one load per key holds. */
  constructor(limit: number) {
    if (limit > 0) this.#slots = new Semaphore(limit);
  }

  async read(reader: Reader, keys: readonly string[]): Promise<Event[]> {
    const waiter: Waiter = { reader, events: new Map(), isAlone: false };
    const missing = () => keys.filter((key) => !waiter.events.has(key));
    const free = () => missing().filter((key) => waiter.isAlone || !this.#running.has(key));
    for (const key of keys)
      this.#waiters.set(key, (this.#waiters.get(key) ?? new Set()).add(waiter));
    try {
      for (let [key] = missing(); key !== undefined; [key] = missing()) {
        reader.call.throwIfGone();
        const running = free().length === 0 && this.#running.get(key);
        await (running ? reader.call.wait(running) : this.#loadInSlot(waiter, free));
      }
      reader.call.throwIfCancelled();
      return [...waiter.events.values()];
    } finally {
      for (const key of keys) {
        const waiters = this.#waiters.get(key);
        if (waiters?.delete(waiter) && waiters.size === 0) this.#waiters.delete(key);
      }
    }
  }

  /** Keys are claimed only with a slot in hand, or a nested read could wait for its own slot. */
  async #loadInSlot(waiter: Waiter, free: () => string[]): Promise<void> {
    const { reader } = waiter;
    const { call } = reader;
    const slots = reader.outer?.fields.hasSlot ? undefined : this.#slots;
    await slots?.acquire(call);
    const keys = free();
    if (keys.length === 0 || call.leftMs <= 0) return slots?.release();

    const { outer } = reader;
    const { token, hasPlace } = outer?.fields ?? {};
    const load = newLoad(reader, keys, { token, hasPlace, hasSlot: this.#slots !== undefined });
    const claimed = keys.filter((key) => !this.#running.has(key));
    const started = nextEvent();
    const loaded = call
      .untimed(() => callLoader(reader, load))
      .then((results) => results.forEach((result) => this.#share(waiter, load, started, result)));
    const { maxLoadMs } = reader.core.settings;
    const running = waitAtMost(maxLoadMs, loaded).then(() => {
      for (const key of claimed) this.#running.delete(key);
    });
    for (const key of claimed) this.#running.set(key, running);
    const ended = running.then(() => load.placeReturned(maxLoadMs)).then(() => slots?.release());
    outer?.borrowers.push(ended);
    await Promise.all([loaded, running]);
  }

  #share(owner: Waiter, load: Load, started: number, result: Result): void {
    const { key } = result;
    owner.events.set(key, toEvent(load, result, "fallback", true));
    // After a cancelled load, another reader loads.
    if ("error" in result && load.isCancelled) return;
    for (const waiter of this.#waiters.get(key) ?? []) {
      if (waiter.events.has(key) || waiter.isAlone) continue;
      if (load.passes || load.fields.viewBegan !== undefined) waiter.isAlone = true;
      // A load that began before a reader came may have missed a write that it has seen.
      else if (waiter.reader.call.arrived < started)
        waiter.events.set(key, copy(waiter, load, result));
    }
  }
}

function copy({ reader }: Waiter, load: Load, result: Result): Event {
  const { key } = result;
  if ("error" in result) {
    return { key, status: "failed", value: null, detail: RETRY_AFTER_MS, freshMs: 0, tags: [] };
  }
  try {
    const value = result.bytes && reader.query.codec.decode(Buffer.from(result.bytes));
    return toEvent(load, { ...result, value }, "fallback", true);
  } catch (error) {
    return { key, status: "error", error };
  }
}

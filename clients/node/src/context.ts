/** The running load, as the code inside its loader finds it. */

import { AsyncLocalStorage } from "node:async_hooks";
import { ignore, Semaphore, waitAtMost } from "./async.js";
import { type Tag, toTags } from "./options.js";
import { ceilings } from "./server.js";

const storage = new AsyncLocalStorage<Load>();

interface LoadFields {
  /** Tells one guard's loads from another's. */
  owner: object;
  keys: readonly string[];
  /** The load that waits for this one. */
  parent?: Load;
  /** What reads inside it send as WITHIN. */
  token?: string;
  /** It runs in a fallback slot, its own or an enclosing load's. */
  hasSlot: boolean;
  signal: AbortSignal;
  /** When its view of the database began, if that was before its read. */
  viewBegan?: number;
}

/** One call of a loader. */
export class Load {
  readonly fields: LoadFields;
  readonly tags = new Set<Tag>();
  /** It used a value that is not good for more than a second. */
  short = false;
  /** Its result is for its own reader alone, and is no failure of the database. */
  passes = false;
  ended = false;
  /** One place or slot runs one query at a time, so the reads inside take turns. */
  readonly turns?: Semaphore;
  readonly #inner: Promise<unknown>[] = [];
  readonly #verdicts = new Set<Promise<void>>();

  constructor(fields: LoadFields) {
    this.fields = fields;
    if (fields.hasSlot || ceilings(fields.token) > 0) this.turns = new Semaphore(1);
  }

  /** A timer or a callback can outlive the loader that made it, and is then in no load. */
  static current(): Load | undefined {
    const load = storage.getStore();
    return load?.ended ? undefined : load;
  }

  /** This guard's running loads, from this one outward. */
  enclosing(owner: object): Load[] {
    if (this.ended) return [];
    const outer = this.fields.parent?.enclosing(owner) ?? [];
    return this.fields.owner === owner ? [this, ...outer] : outer;
  }

  async run<T>(loader: () => T): Promise<Awaited<T>> {
    try {
      return await storage.run(this, loader);
    } finally {
      this.ended = true;
    }
  }

  /** Notes a load that runs in this one's place, and may outlast it. */
  lendPlace(inner: Promise<unknown>): void {
    if (this.turns) this.#inner.push(inner.catch(ignore));
  }

  /** An inner value is used before its fill is answered, and only that tells whether it is short. */
  expectVerdict(isShort: Promise<boolean>): void {
    const noted = isShort
      .catch(() => true)
      .then((short) => {
        this.short ||= short;
        this.#verdicts.delete(noted);
      });
    this.#verdicts.add(noted);
  }

  /** A verdict that does not come in time counts as short. */
  async isShort(waitMs: number): Promise<boolean> {
    if (this.#verdicts.size > 0) await waitAtMost(waitMs, Promise.all(this.#verdicts));
    return this.short || this.#verdicts.size > 0;
  }

  async placeReturned(): Promise<void> {
    await Promise.all(this.#inner);
  }
}

/** Inside a loader, adds tags to what it returns. Elsewhere it does nothing. */
export function addTags(...tags: string[]): void {
  const load = Load.current();
  for (const tag of toTags(tags)) load?.tags.add(tag);
}

/**
 * Inside a loader, keeps what it returns or throws for its own caller: nothing is stored or shared,
 * and no backoff starts. Elsewhere it does nothing.
 */
export function dontCache(): void {
  const load = Load.current();
  if (load) load.passes = true;
}

/** Inside a loader, the signal that aborts when its reader is cancelled. Pass it to the query. */
export function loadSignal(): AbortSignal | undefined {
  return Load.current()?.fields.signal;
}

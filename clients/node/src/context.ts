/** The running load, as the code inside its loader finds it. */

import { AsyncLocalStorage } from "node:async_hooks";
import { ignore, onAbort, waitAtMost } from "./async.js";
import { Semaphore } from "./call.js";
import { type Tag, toTags } from "./options.js";

const storage = new AsyncLocalStorage<Load>();

export interface LoadFields {
  /** Tells one guard's loads from another's. */
  owner: object;
  keys: readonly string[];
  /** The load that waits for this one. */
  parent?: Load;
  /** What reads inside it send as WITHIN. */
  token?: string;
  /** It runs in a place under a ceiling, its own or an enclosing load's. */
  hasPlace?: boolean;
  /** The same for a fallback slot. */
  hasSlot?: boolean;
  /** Those that cancel its reader. */
  signals: readonly AbortSignal[];
  /** When its view of the database began, if that was before its read. */
  viewBegan?: number;
}

/** One call of a loader. */
export class Load {
  readonly fields: LoadFields;
  readonly tags = new Set<Tag>();
  /** It used a value that is not good for more than a second. */
  isShort = false;
  /** Its result is for its own reader alone, and is no failure of the database. */
  passes = false;
  hasEnded = false;
  /** One place or slot runs one query at a time, so the reads inside take turns. */
  readonly turns?: Semaphore;
  /** The ends of the loads inside it. */
  readonly borrowers: Promise<unknown>[] = [];
  #signal?: AbortSignal;
  #stopListening = ignore;

  constructor(fields: LoadFields) {
    this.fields = fields;
    if (fields.hasSlot || fields.hasPlace) this.turns = new Semaphore(1);
  }

  /** A timer or a callback can outlive the loader that made it, and is then in no load. */
  static current(): Load | undefined {
    const load = storage.getStore();
    return load?.hasEnded ? undefined : load;
  }

  get isCancelled(): boolean {
    return this.fields.signals.some((signal) => signal.aborted);
  }

  /** It takes microseconds to make, so only a loader that asks gets one. */
  get signal(): AbortSignal {
    if (this.#signal) return this.#signal;
    const controller = new AbortController();
    this.#stopListening = onAbort(this.fields.signals, (reason) => controller.abort(reason));
    return (this.#signal = controller.signal);
  }

  /** This guard's running loads, from this one outward. */
  enclosing(owner: object): Load[] {
    if (this.hasEnded) return [];
    const outer = this.fields.parent?.enclosing(owner) ?? [];
    return this.fields.owner === owner ? [this, ...outer] : outer;
  }

  async run<T>(loader: () => T): Promise<Awaited<T>> {
    try {
      return await storage.run(this, loader);
    } finally {
      this.hasEnded = true;
      this.#stopListening();
    }
  }

  /** Waits for the loads that run in this one's place, and have outlasted it. */
  async placeReturned(maxLoadMs: number): Promise<void> {
    if (!this.turns || this.borrowers.length === 0) return;
    await waitAtMost(maxLoadMs, Promise.all(this.borrowers));
  }
}

/** Of two times at which a view of the database may have begun, gives the earlier. */
export function olderView(a: number | undefined, b: number | undefined): number | undefined {
  return a === undefined || b === undefined ? (a ?? b) : Math.min(a, b);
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
  return Load.current()?.signal;
}

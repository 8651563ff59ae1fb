/** How long one call of the guard may wait, and for what. */

import { ignore, onAbort, ownTimer } from "./async.js";
import { DeadlineError } from "./errors.js";
import { type CallOptions, TIMEOUT_MS } from "./options.js";

let events = 0;

/** Orders the events of this process. A clock can give two of them the same time. */
export function nextEvent(): number {
  return ++events;
}

export class Call {
  readonly arrived = nextEvent();
  readonly timeoutMs: number;
  /** Its own signal, and those of the reads whose loaders enclose it. */
  readonly signals: readonly AbortSignal[];
  #deadline: number;

  constructor({ timeoutMs = TIMEOUT_MS, signal }: CallOptions, outer: readonly AbortSignal[] = []) {
    this.timeoutMs = timeoutMs;
    this.#deadline = performance.now() + timeoutMs;
    this.signals = signal ? [signal, ...outer] : outer;
  }

  get leftMs(): number {
    return this.#deadline - performance.now();
  }

  throwIfCancelled(): void {
    for (const signal of this.signals) signal.throwIfAborted();
  }

  /** It reads the clock, since a reply can be handled ahead of a timer that is overdue. */
  throwIfGone(): void {
    this.throwIfCancelled();
    if (this.leftMs <= 0) throw new DeadlineError();
  }

  /** Moves the deadline on by the time that `work` takes. */
  untimed<T>(work: () => Promise<T>): Promise<T> {
    const began = performance.now();
    return work().finally(() => (this.#deadline += performance.now() - began));
  }

  /** Settles as `work` does, unless the deadline or a signal comes first. The work goes on. */
  wait<T>(work: Promise<T>, setTimer = ownTimer): Promise<T> {
    return new Promise((resolve, reject) => {
      let stopListening = ignore;
      const fail = (error: Error) => {
        stopTimer();
        stopListening();
        reject(error);
      };
      const stopTimer = setTimer(this.leftMs, () => {
        this.#deadline = -Infinity;
        fail(new DeadlineError());
      });
      stopListening = onAbort(this.signals, fail);
      work.then((value) => {
        stopTimer();
        stopListening();
        resolve(value);
      }, fail);
    });
  }
}

/** First come, first served. */
export class Semaphore {
  #free: number;
  readonly #queue = new Set<() => void>();

  constructor(permits: number) {
    this.#free = permits;
  }

  async acquire(call: Call): Promise<void> {
    if (this.#free > 0) return void this.#free--;
    let grant = ignore;
    try {
      await call.wait(new Promise<void>((resolve) => this.#queue.add((grant = resolve))));
    } catch (error) {
      if (!this.#queue.delete(grant)) this.release();
      throw error;
    }
  }

  release(): void {
    const [next] = this.#queue;
    if (!next) return void this.#free++;
    this.#queue.delete(next);
    next();
  }
}

/** Timers, signals and a semaphore. */

// setTimeout fires at once when it is given more than this.
const LONGEST_TIMER_MS = 2 ** 31 - 1;

export function ignore(): void {}

let events = 0;

/** Orders the events of this process. A clock can give two of them the same time. */
export function nextEvent(): number {
  return ++events;
}

export function after(ms: number, run: () => void): NodeJS.Timeout {
  return setTimeout(run, Math.max(0, Math.min(ms, LONGEST_TIMER_MS)));
}

const listeners = new WeakMap<AbortSignal, Set<() => void>>();

/**
 * Runs `listener` when the signal aborts, or now if it has, and gives the function that removes it.
 * All share one real listener, since Node warns of a leak at a signal's eleventh.
 */
export function onAbort(signal: AbortSignal | undefined, listener: () => void): () => void {
  if (signal?.aborted) listener();
  if (!signal || signal.aborted) return ignore;
  const all = listeners.get(signal) ?? new Set();
  if (!listeners.has(signal)) {
    listeners.set(signal, all);
    signal.addEventListener("abort", () => all.forEach((run) => run()), { once: true });
  }
  all.add(listener);
  return () => void all.delete(listener);
}

/** Settles as `work` does, or rejects with the signal's reason. The work is not stopped. */
export function orAbort<T>(work: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const stop = onAbort(signal, () => reject(signal.reason as Error));
    work.then(resolve, reject).finally(stop);
  });
}

/** Resolves once `work` has settled, either way, or after `ms`. */
export function waitAtMost(
  ms: number,
  work: Promise<unknown>,
  { keepsProcessAlive = true } = {},
): Promise<void> {
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      resolve();
    };
    const timer = after(ms, end);
    if (!keepsProcessAlive) timer.unref();
    work.then(end, end);
  });
}

export function sleep(ms: number, signal: AbortSignal): Promise<void> {
  let timer: NodeJS.Timeout;
  const slept = new Promise<void>((resolve) => (timer = after(ms, resolve)));
  return orAbort(slept, signal).finally(() => clearTimeout(timer));
}

/** First come, first served. */
export class Semaphore {
  #free: number;
  readonly #queue = new Set<() => void>();

  constructor(permits: number) {
    this.#free = permits;
  }

  get isFull(): boolean {
    return this.#free === 0;
  }

  /** A free permit is taken before this returns. */
  acquire(signal: AbortSignal): Promise<void> {
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      if (this.#free > 0) {
        this.#free--;
        return resolve();
      }
      const grant = () => {
        stop();
        resolve();
      };
      const stop = onAbort(signal, () => {
        this.#queue.delete(grant);
        reject(signal.reason as Error);
      });
      this.#queue.add(grant);
    });
  }

  release(): void {
    const [next] = this.#queue;
    if (next) {
      this.#queue.delete(next);
      next();
    } else {
      this.#free++;
    }
  }
}

/** Work that no caller waits for. */
export class Background {
  readonly #running = new Set<Promise<void>>();

  /** `drain` waits for it for at most `ms`, so that a hung loader or server cannot stop a shutdown. */
  add(work: Promise<unknown>, ms: number): void {
    const tracked = waitAtMost(ms, work, { keepsProcessAlive: false }).then(
      () => void this.#running.delete(tracked),
    );
    this.#running.add(tracked);
  }

  async drain(): Promise<void> {
    // Only a caller that waits for the work keeps the process alive.
    const alive = after(Infinity, ignore);
    while (this.#running.size > 0) await Promise.all(this.#running);
    clearTimeout(alive);
  }
}

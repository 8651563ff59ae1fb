/** Timers and signals. */

import { CacheGuardError } from "./errors.js";

// setTimeout fires at once when it is given more than this.
const LONGEST_TIMER_MS = 2 ** 31 - 1;
/** How long a reply that no caller needs is waited for. */
export const REPLY_MS = 5000;

export function ignore(): void {}

export function after(ms: number, run: () => void): NodeJS.Timeout {
  return setTimeout(run, Math.max(0, Math.min(Math.ceil(ms), LONGEST_TIMER_MS)));
}

const listeners = new WeakMap<AbortSignal, Set<(reason: Error) => void>>();

/**
 * Runs `listener` when a signal aborts, or now if one has, and gives the function that removes it.
 * All share one real listener, since Node warns of a leak at a signal's eleventh.
 */
export function onAbort(signals: readonly AbortSignal[], listener: (reason: Error) => void) {
  if (signals.length === 0) return ignore;
  for (const signal of signals) {
    if (signal.aborted) listener(signal.reason as Error);
    const all = listeners.get(signal) ?? new Set();
    if (!listeners.has(signal)) {
      listeners.set(signal, all);
      signal.addEventListener("abort", () => all.forEach((run) => run(signal.reason as Error)));
    }
    all.add(listener);
  }
  return () => signals.forEach((signal) => listeners.get(signal)?.delete(listener));
}

/** Resolves once `work` has settled, either way, or after `ms`. */
export function waitAtMost(ms: number, work: Promise<unknown>, { ref = true } = {}): Promise<void> {
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      resolve();
    };
    const timer = after(ms, end);
    if (!ref) timer.unref();
    work.then(end, end);
  });
}

/** What is known of a server or a connection, as a time of `performance.now()`. */
export interface Heard {
  lastReply: number;
}

/** Gives up on a silent peer. One that answers the commands ahead of this one is only busy. */
export function unlessSilent<T>(peer: Heard, silenceMs: number, reply: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    let isSettled = false;
    let timer: NodeJS.Timeout;
    // After a stall of the event loop, timers run before the replies that have arrived are read.
    const checkIn = (ms: number) => (timer = after(ms, () => setImmediate(check)).unref());
    const check = () => {
      if (isSettled) return;
      const leftMs = peer.lastReply + silenceMs - performance.now();
      if (leftMs > 0) checkIn(leftMs);
      else reject(new CacheGuardError(`the server was silent for ${silenceMs} ms`));
    };
    const settle = () => {
      isSettled = true;
      peer.lastReply = performance.now();
      clearTimeout(timer);
    };
    // The time counts from when the client can have written the command.
    setImmediate(() => isSettled || checkIn(silenceMs));
    reply.then(settle, settle);
    reply.then(resolve, reject);
  });
}

/** Work that no caller waits for. */
export class Background {
  readonly #running = new Set<Promise<void>>();

  /** `drain` waits for it for at most `ms`, so that a hung loader or server stops no shutdown. */
  add(work: Promise<unknown>, ms = REPLY_MS): void {
    const tracked = waitAtMost(ms, work, { ref: false }).then(
      () => void this.#running.delete(tracked),
    );
    this.#running.add(tracked);
  }

  async drain(): Promise<void> {
    // Only a caller that waits for the work keeps the process alive.
    while (this.#running.size > 0) await waitAtMost(Infinity, Promise.all(this.#running));
  }
}

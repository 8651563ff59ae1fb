/** Timers and signals. */

import { AsyncLocalStorage } from "node:async_hooks";
import { CacheGuardError } from "./errors.js";

// setTimeout fires at once when it is given more than this.
const LONGEST_TIMER_MS = 2 ** 31 - 1;
/** How long a reply that no caller needs is waited for. */
export const REPLY_MS = 5000;

export function ignore(): void {}

export function after(ms: number, run: () => void): NodeJS.Timeout {
  return setTimeout(run, Math.max(0, Math.min(Math.ceil(ms), LONGEST_TIMER_MS)));
}

/** Calls `run` after `ms`, and gives the function that stops that. */
export type SetTimer = (ms: number, run: () => void) => () => void;

export const ownTimer: SetTimer = (ms, run) => {
  const timer = after(ms, run);
  return () => clearTimeout(timer);
};

const alarms = new Set<{ at: number; run: () => void }>();
let nextRing: { at: number; timer: NodeJS.Timeout } | undefined;
const inNoReadersContext = AsyncLocalStorage.snapshot();

/**
 * For the wait for a reply, which rarely runs out. To set and clear a timer would cost more than all
 * else that the guard adds to a hit, so these share one, which does not keep the process alive.
 */
export const sharedTimer: SetTimer = (ms, run) => {
  const alarm = { at: performance.now() + ms, run };
  alarms.add(alarm);
  ringBy(alarm.at);
  return () => void alarms.delete(alarm);
};

function ringBy(at: number): void {
  if (nextRing && nextRing.at <= at) return;
  clearTimeout(nextRing?.timer);
  nextRing = { at, timer: inNoReadersContext(after, at - performance.now(), ring).unref() };
}

function ring(): void {
  nextRing = undefined;
  const now = performance.now();
  for (const alarm of alarms) {
    if (alarm.at > now) ringBy(alarm.at);
    else if (alarms.delete(alarm)) alarm.run();
  }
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
    const checkIn = (ms: number) => {
      // After a stall of the event loop, timers run before the replies that have arrived are read.
      stop = sharedTimer(ms, () => {
        const immediate = setImmediate(check);
        stop = () => clearImmediate(immediate);
      });
    };
    const check = () => {
      const leftMs = peer.lastReply + silenceMs - performance.now();
      if (leftMs > 0) checkIn(leftMs);
      else reject(new CacheGuardError(`the server was silent for ${silenceMs} ms`));
    };
    // In two steps, since a stall may keep the client from writing the command for all that time.
    let stop = sharedTimer(silenceMs / 4, () => checkIn(silenceMs * 0.75));
    const heard = () => {
      peer.lastReply = performance.now();
      stop();
    };
    reply.then(
      (value) => (heard(), resolve(value)),
      (error: Error) => (heard(), reject(error)),
    );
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

import { after, nextEvent, onAbort } from "./async.js";
import { DeadlineError } from "./errors.js";
import { type CallOptions, checkTimeout, TIMEOUT_MS } from "./options.js";

/** The deadline and the cancellation of one call of the guard. */
export class Call {
  readonly arrived = nextEvent();
  readonly timeoutMs: number;
  deadline: number;
  readonly #signals: (AbortSignal | undefined)[];
  // Each takes microseconds to make, and a hit needs neither.
  #gone?: AbortController;
  #cancelled?: AbortController;
  #isGone = false;
  #timer?: NodeJS.Timeout;
  /** Set while `run` has not settled. */
  #expire?: () => void;

  /** `outer` is the signal of the load that makes this call. */
  constructor({ timeoutMs = TIMEOUT_MS, signal }: CallOptions, outer?: AbortSignal) {
    checkTimeout(timeoutMs);
    this.timeoutMs = timeoutMs;
    this.deadline = performance.now() + timeoutMs;
    this.#signals = [signal, outer];
  }

  /** Aborts at the deadline, and when the caller cancels. */
  get gone(): AbortSignal {
    return (this.#gone ??= new AbortController()).signal;
  }

  /** Aborts only when the caller cancels. */
  get cancelled(): AbortSignal {
    return (this.#cancelled ??= new AbortController()).signal;
  }

  /** It reads the clock, since a reply can be handled ahead of a timer that is overdue. */
  get isGone(): boolean {
    return this.#isGone || !(this.leftMs > 0);
  }

  get leftMs(): number {
    return this.deadline - performance.now();
  }

  throwIfGone(): void {
    if (this.#isGone) throw this.gone.reason;
    if (this.isGone) throw new DeadlineError();
  }

  /** Moves the deadline on by the time that `work` takes. */
  async untimed<T>(work: () => T): Promise<Awaited<T>> {
    const { leftMs } = this;
    clearTimeout(this.#timer);
    this.deadline = Infinity;
    try {
      return await work();
    } finally {
      this.deadline = performance.now() + leftMs;
      if (this.#expire) this.#timer = after(leftMs, this.#expire);
    }
  }

  /** Settles as `work` does, unless the caller goes first. The work runs either way. */
  run<T>(work: () => Promise<T>): Promise<T> {
    return new Promise<T>((resolve, reject) => {
      const stops: (() => void)[] = [];
      const stop = () => {
        clearTimeout(this.#timer);
        this.#expire = undefined;
        for (const each of stops) each();
      };
      const leave = (reason: Error) => {
        stop();
        this.#isGone = true;
        (this.#gone ??= new AbortController()).abort(reason);
        reject(reason);
      };
      // Timers of the same length share a list, which is cheaper.
      const leftMs = this.#timer ? Math.ceil(this.leftMs) : this.timeoutMs;
      this.#expire = () => leave(new DeadlineError());
      this.#timer = after(leftMs, this.#expire);
      for (const signal of this.#signals) {
        if (!signal || this.#isGone) continue;
        const cancel = () => {
          leave(signal.reason as Error);
          (this.#cancelled ??= new AbortController()).abort(signal.reason);
        };
        stops.push(onAbort(signal, cancel));
      }
      work().then(
        (value) => {
          stop();
          resolve(value);
        },
        (error: Error) => {
          stop();
          reject(error);
        },
      );
    });
  }
}

import { after, nextEvent, onAbort } from "./async.js";
import { DeadlineError } from "./errors.js";
import { type CallOptions, TIMEOUT_MS } from "./options.js";

/** The deadline and the cancellation of one call of the guard. */
export class Call {
  readonly arrived = nextEvent();
  readonly timeoutMs: number;
  readonly deadline: number;
  readonly #signals: (AbortSignal | undefined)[];
  readonly #gone = new AbortController();
  readonly #cancelled = new AbortController();
  #isGone = false;

  /** `outer` is the signal of the load that makes this call. */
  constructor({ timeoutMs = TIMEOUT_MS, signal }: CallOptions, outer?: AbortSignal) {
    this.timeoutMs = timeoutMs;
    this.deadline = performance.now() + timeoutMs;
    this.#signals = [signal, outer];
  }

  /** Aborts at the deadline, and when the caller cancels. */
  get gone(): AbortSignal {
    return this.#gone.signal;
  }

  /** Aborts only when the caller cancels. */
  get cancelled(): AbortSignal {
    return this.#cancelled.signal;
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

  /** Settles as `work` does, unless the caller goes first. The work runs either way. */
  run<T>(work: () => Promise<T>): Promise<T> {
    const stops: (() => void)[] = [];
    return new Promise<T>((resolve, reject) => {
      const leave = (reason: Error) => {
        this.#isGone = true;
        this.#gone.abort(reason);
        reject(reason);
      };
      const timer = after(this.timeoutMs, () => leave(new DeadlineError()));
      stops.push(() => clearTimeout(timer));
      for (const signal of this.#signals) {
        const cancel = () => {
          leave(signal?.reason as Error);
          this.#cancelled.abort(signal?.reason);
        };
        stops.push(onAbort(signal, cancel));
      }
      work().then(resolve, reject);
    }).finally(() => stops.forEach((stop) => stop()));
  }
}

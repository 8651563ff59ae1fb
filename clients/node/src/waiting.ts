/**
 * Waits for busy keys in the server. The readers of one key form a line, which sends one
 * CG.GET ... WAIT at a time for all of them. Each has passed the gates with a CG.GET of its own.
 */

import type { Argument } from "./adapter.js";
import { after, ignore, nextEvent, onAbort, sleep } from "./async.js";
import { type Borrowed, Connections } from "./connections.js";
import type { Core } from "./core.js";
import { release } from "./leases.js";
import { type Answer, ceilings, hasToken, toAnswer } from "./server.js";

// For readers with no deadline.
const LONGEST_WAIT_MS = 3_600_000;
const PAUSE_AFTER_ERROR_MS = 50;
// A fill from this process answers the line's WAIT a moment later, and that saves its connection.
const ANSWER_GRACE_MS = 100;

export interface Waiter {
  /** The event at which its call began. */
  arrived: number;
  deadline: number;
  /** Aborts when the reader has gone. */
  signal: AbortSignal;
  /** Its options for CG.GET. */
  args: Argument[];
}

export interface Reply {
  answer: Answer;
  /** The event at which the CG.GET was sent. */
  asked: number;
  /** Comes with a token, which is bound to it. */
  connection?: Borrowed;
}

export class Waiting {
  readonly #core: Core;
  readonly #connections: Connections;
  readonly #lines = new Map<string, Line>();

  constructor(core: Core) {
    this.#core = core;
    this.#connections = new Connections(core.server, core.settings.waitConnections);
  }

  /** Gives nothing if the reader should ask again. */
  wait(key: string, waiter: Waiter): Promise<Reply | undefined> {
    let line = this.#lines.get(key);
    if (!line) {
      line = new Line(this.#core, this.#connections, key, () => this.#lines.delete(key));
      this.#lines.set(key, line);
    }
    return line.join(waiter);
  }

  /** For a nested read, since those ahead of it may be waiting for its outer load's place. */
  async waitAlone(key: string, waiter: Waiter, pauseMs: number): Promise<Reply | undefined> {
    if (this.#connections.hasFree(key)) {
      return new Line(this.#core, this.#connections, key, ignore).join(waiter);
    }
    await sleep(pauseMs, waiter.signal);
    return undefined;
  }

  /** Says that this process's load has ended, with its value if the readers may have that. */
  share(key: string, reply?: Reply): void {
    this.#lines.get(key)?.share(reply);
  }

  close(): void {
    this.#connections.close();
  }
}

class Line {
  readonly #core: Core;
  readonly #connections: Connections;
  readonly #key: string;
  readonly #onEmpty: () => void;
  readonly #waiters = new Map<Waiter, (reply?: Reply) => void>();
  readonly #stopped = new AbortController();
  #connection?: Borrowed;
  #tokens = 0;

  constructor(core: Core, connections: Connections, key: string, onEmpty: () => void) {
    this.#core = core;
    this.#connections = connections;
    this.#key = key;
    this.#onEmpty = onEmpty;
  }

  join(waiter: Waiter): Promise<Reply | undefined> {
    return new Promise((resolve) => {
      let stop = ignore;
      this.#waiters.set(waiter, (reply) => {
        stop();
        resolve(reply);
      });
      stop = onAbort(waiter.signal, () => {
        this.#answer(waiter);
        if (this.#waiters.size === 0) this.#stopped.abort();
      });
      if (this.#waiters.size === 1) void this.#run();
    });
  }

  share(reply?: Reply): void {
    if (reply) this.#answerEarlier(reply);
    if (!this.#connection) {
      // The rest need not stay in the queue for a connection: the load has ended.
      this.#dismiss();
      this.#stopped.abort();
    } else if (this.#waiters.size === 0) {
      after(ANSWER_GRACE_MS, () => this.#stopped.abort()).unref();
    }
  }

  async #run(): Promise<void> {
    const { signal } = this.#stopped;
    try {
      while (this.#waiters.size > 0) {
        let queuedMs = 0;
        if (!this.#connection) {
          const queued = this.#connections.hasFree(this.#key) ? undefined : performance.now();
          this.#connection = await this.#connections.borrow(this.#key, signal);
          if (queued) queuedMs = Math.ceil(performance.now() - queued);
        }
        if (this.#core.breakers?.isOpen(this.#key)) return this.#dismiss();
        await this.#ask(this.#connection, queuedMs);
      }
    } catch (error) {
      if (signal.aborted) return this.#dismiss();
      if (!this.#core.server.isTemporary(error)) this.#core.report(error);
      // The application's client follows redirections and reports what is wrong.
      await sleep(PAUSE_AFTER_ERROR_MS, signal).catch(ignore);
      this.#dismiss();
    } finally {
      this.#connection?.giveBack();
    }
  }

  async #ask(connection: Borrowed, queuedMs: number): Promise<void> {
    const [first] = this.#waiters.keys();
    if (!first) return;
    // One long wait, because a new one would go to the back of the server's queue.
    let deadline = 0;
    for (const waiter of this.#waiters.keys()) deadline = Math.max(deadline, waiter.deadline);
    const waitMs = Math.max(1, Math.min(Math.ceil(deadline - performance.now()), LONGEST_WAIT_MS));
    const args = ["BOUND", "WAIT", String(waitMs), ...first.args];
    // The server sheds by how long a reader has waited in all.
    if (queuedMs > 0) args.push("WAITED", String(queuedMs));

    const key = this.#key;
    const asked = nextEvent();
    this.#core.stats.waits++;
    const stopWatching = this.#watchServer();
    const answer = toAnswer(
      await connection
        .send(["CG.GET", this.#core.server.fullKey(key), ...args], this.#stopped.signal)
        .finally(stopWatching),
    );

    if (hasToken(answer)) {
      connection.leaveSet();
      this.#connection = undefined;
      const [next] = this.#waiters.keys();
      if (next) this.#answer(next, { answer, asked, connection });
      else void release(this.#core, [{ key, token: answer.detail, asked, connection }]);
      // After CG.PASS there is a token for everyone, and none needs a connection of its own.
      if (++this.#tokens > 1 && ceilings(answer.detail) === 0) this.#dismiss();
    } else if (answer.status === "reject") {
      this.#answer(first, { answer, asked });
    } else if (answer.status !== "busy") {
      this.#answerEarlier({ answer, asked });
    } else if (this.#waiters.size > 0) {
      await sleep(Number(answer.detail), this.#stopped.signal);
    }
  }

  /** A frozen server looks like a long wait, so readers that could fall back must ask it. */
  #watchServer(): () => void {
    const { breakers, server, settings } = this.#core;
    if (!breakers) return ignore;
    const timer = setInterval(() => {
      breakers
        .run(this.#key, settings.breakerTimeoutMs, () => server.send("EXISTS", this.#key))
        .catch((error: unknown) => {
          if (server.isDown(error)) this.#stopped.abort();
        });
    }, settings.breakerTimeoutMs / 2);
    return () => clearInterval(timer);
  }

  /** A reader that came after the question may have seen a write that the answer has missed. */
  #answerEarlier({ answer, asked }: Reply): void {
    for (const waiter of this.#waiters.keys()) {
      if (waiter.arrived > asked) continue;
      const value = answer.value && Buffer.from(answer.value);
      this.#answer(waiter, { answer: { ...answer, value }, asked });
    }
  }

  #dismiss(): void {
    for (const waiter of this.#waiters.keys()) this.#answer(waiter);
  }

  #answer(waiter: Waiter, reply?: Reply): void {
    this.#waiters.get(waiter)?.(reply);
    if (this.#waiters.delete(waiter) && this.#waiters.size === 0) this.#onEmpty();
  }
}

/**
 * The guard's inbox. Readers leave numbered requests in the server, and one loop for each primary
 * polls for their answers. While it polls, the server renews the leases and reports changed keys.
 */

import { AsyncLocalStorage } from "node:async_hooks";
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { Command, Connection } from "./adapters/adapter.js";
import { after, ignore, unlessSilent } from "./async.js";
import type { Core } from "./core.js";
import { CacheGuardError, closedError } from "./errors.js";
import { type Answer, isLease, type News, toAnswer, toNews } from "./protocol.js";

const POLL_MS = 500;
// Local copies are served for this long after an answered poll was sent. It counts from the
// sending, since the reply may have lain unread.
const TRUST_MS = 1500;
const CONNECT_MS = 10_000;
const FIRST_PAUSE_MS = 50;
const LONGEST_PAUSE_MS = 1000;
// A server that has refused to be polled is asked again, since an ACL can change.
const REFUSAL_PAUSE_MS = 5000;
const UNKNOWN_EPOCH_PAUSE_MS = 100;
const IDLE_MS = 60_000;
// The server's limit for one poll.
const MOST_CANCELS = 16_384;

/** A time in which one primary has lost no news for this guard. */
export interface Epoch {
  readonly number: number;
  /** A time of `performance.now()`, which each poll moves on. */
  trustedUntil: number;
}

interface Request {
  readonly key: string;
  /** The epoch in which it was queued. */
  epoch?: Epoch;
  /** Without an answer, its reader asks again. */
  wake?: (answer?: Answer) => void;
}

export class Inbox {
  readonly name = randomUUID();
  readonly #core: Core;
  /** Each is known from before it is sent until it is answered, or its token has been ended. */
  readonly #requests = new Map<number, Request>();
  readonly #epochs = new Map<number | undefined, Epoch>();
  /** The primaries that have a loop, each with its connections. */
  readonly #loops = new Map<string, Connection[]>();
  /** A loop outlives the read that starts it, and must not show in that read's trace. */
  readonly #inGuardsContext = AsyncLocalStorage.snapshot();
  #lastRequest = 0;
  #lastUsed = 0;
  #toldOfRefusal = false;

  constructor(core: Core) {
    this.#core = core;
  }

  /** Gives the next request number. `forget` or `cancel` must follow. */
  open(key: string): number {
    this.#requests.set(++this.#lastRequest, { key });
    return this.#lastRequest;
  }

  /** If the server still has a lease for it, a poll will soon list that, and so cancel it. */
  forget(number: number): void {
    this.#requests.delete(number);
  }

  /** Says that the reader has gone before its answer came. */
  cancel(number: number): void {
    const request = this.#requests.get(number);
    if (!request) return;
    this.forget(number);
    this.#core.server.send("CG.CANCEL", request.key, [this.name, String(number)]).catch(ignore);
  }

  /** Sends a request until it has an answer, directly or through the inbox. */
  async answer(number: number, send: () => Promise<Answer>): Promise<Answer> {
    for (let isFirst = true; ; isFirst = false) {
      const request = this.#requests.get(number);
      if (!request || this.#core.isClosed) throw closedError();
      // The answer can come before `queued` does.
      const woken = new Promise<Answer | undefined>((resolve) => (request.wake = resolve));
      request.epoch = undefined;
      const reply = await send();
      const epoch = this.epochOf(reply.key, reply.epoch);
      if (reply.status !== "queued") return reply;
      if (isFirst) this.#core.stats.waits++;
      request.epoch = epoch;
      const timer = epoch ? undefined : after(UNKNOWN_EPOCH_PAUSE_MS, request.wake ?? ignore);
      const answer = await woken;
      clearTimeout(timer);
      if (answer) return answer;
    }
  }

  /** Gives the epoch that a reply names. If it is not known, the key's primary gets a loop. */
  epochOf(key: string, number: number | undefined): Epoch | undefined {
    this.#lastUsed = performance.now();
    const epoch = this.#epochs.get(number);
    if (epoch) return epoch;
    const primary = this.#core.server.primary(key);
    if (!this.#loops.has(primary)) void this.#inGuardsContext(() => this.#loop(primary));
    return undefined;
  }

  close(): void {
    for (const connection of [...this.#loops.values()].flat()) connection.close();
    for (const epoch of this.#epochs.values()) this.#end(epoch);
  }

  #needs(primary: string): boolean {
    const { isClosed, server, settings } = this.#core;
    const idleMs = this.#requests.size > 0 ? 0 : performance.now() - this.#lastUsed;
    const isIdle = idleMs > Math.max(IDLE_MS, settings.localTtlMs);
    return !isClosed && !isIdle && server.adapter.usesPrimary(primary);
  }

  async #loop(primary: string): Promise<void> {
    const { server, settings } = this.#core;
    // To close the connection that has the inbox would end every lease. So one that has gone
    // silent stays open until another has taken the inbox over, if there is room for both beside the
    // connection for tags.
    const hasRoom = settings.waitConnections > 2;
    const open: Connection[] = [];
    let pauseMs = 0;
    const onReply = () => {
      pauseMs = 0;
      while (open.length > 1) open.shift()?.close();
    };
    this.#loops.set(primary, open);
    while (this.#needs(primary) && server.adapter.connect) {
      try {
        if (open.length > 1) open.pop()?.close();
        const connection = server.adapter.connect(primary);
        open.push(connection);
        await this.#poll(primary, connection, onReply);
      } catch (error) {
        const isRefused = !server.isTemporary(error);
        if (isRefused) this.#tellOfRefusal(error);
        if (!hasRoom || !server.isDown(error)) open.pop()?.close();
        pauseMs = Math.min(2 * pauseMs || FIRST_PAUSE_MS, LONGEST_PAUSE_MS);
        await sleep(isRefused ? REFUSAL_PAUSE_MS : pauseMs, undefined, { ref: false });
      }
    }
    for (const connection of open) connection.close();
    this.#loops.delete(primary);
  }

  async #poll(primary: string, connection: Connection, onReply: () => void): Promise<void> {
    const renew = String(this.#core.settings.maxLoadMs);
    const poll: Command = ["CG.POLL", this.name, String(POLL_MS), "RENEW", renew];
    const heard = { lastReply: -Infinity };
    let epoch: Epoch | undefined;
    let unwanted: number[] = [];
    try {
      while (this.#needs(primary)) {
        const cancel = unwanted.length > 0 ? ["CANCEL", ...unwanted.map(String)] : [];
        const [sent, reply] = [performance.now(), connection.send([...poll, ...cancel])];
        const silenceMs = epoch ? POLL_MS + TRUST_MS : CONNECT_MS;
        const news = toNews(await unlessSilent(heard, silenceMs, reply));
        onReply();
        // The next list of what is running names the rest again.
        unwanted = this.#take(news).slice(0, MOST_CANCELS);
        if (news.epoch !== epoch?.number) {
          this.#end(epoch);
          this.#epochs.set(news.epoch, (epoch = { number: news.epoch, trustedUntil: 0 }));
        }
        epoch.trustedUntil = sent + TRUST_MS;
      }
    } finally {
      this.#end(epoch);
    }
  }

  /** Gives the requests that have a lease and no reader. */
  #take({ answers, changed, running }: News): number[] {
    const { local, server } = this.#core;
    for (const key of changed) local?.dropKey(server.withoutPrefix(key));
    const unwanted = running.filter((number) => !this.#requests.has(number));
    for (const [numbers, reply] of answers) {
      for (const number of numbers) {
        const request = this.#requests.get(number);
        const answer = toAnswer(request?.key ?? "", reply, number);
        // Each reader gets bytes of its own.
        if (answer.value && numbers.length > 1) answer.value = Buffer.from(answer.value);
        if (request) request.wake?.(answer);
        else if (isLease(answer)) unwanted.push(number);
      }
    }
    return unwanted;
  }

  #end(epoch: Epoch | undefined): void {
    if (!epoch || !this.#epochs.delete(epoch.number)) return;
    this.#core.local?.dropEpoch(epoch);
    for (const request of this.#requests.values()) if (request.epoch === epoch) request.wake?.();
  }

  #tellOfRefusal(cause: unknown): void {
    const message =
      "the server refused CG.POLL, so leases are not renewed and there is no local level: " +
      `allow +cg.poll +cg.cancel for this user (${String(cause)})`;
    if (!this.#toldOfRefusal) this.#core.report(new CacheGuardError(message, { cause }));
    this.#toldOfRefusal = true;
  }
}

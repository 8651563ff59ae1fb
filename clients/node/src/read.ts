/** The loop of one read: look the keys up, load those that fall to it, wait for the rest. */

import { ageArguments } from "./age.js";
import { ignore, nextEvent, sleep } from "./async.js";
import type { Core } from "./core.js";
import { closedError, DeadlineError, LoadFailedError, RejectedError } from "./errors.js";
import { findLocally, sendRead, turnIfDue } from "./hit.js";
import { type Lease, release, REPLY_MS } from "./leases.js";
import { loadNow, refreshLater } from "./loading.js";
import { isShort, type Request } from "./request.js";
import { type Answer, ceilings, hasToken } from "./server.js";
import type { Reply } from "./waiting.js";

// While another reader deletes an undecodable value: a second in all, and then this one does.
const UNDECODABLE_PAUSE_MS = 20;
const UNDECODABLE_PAUSES = 50;

/** Fills `request.found` with all of its keys, or throws. */
export async function read(request: Request): Promise<void> {
  const { core, call, found, parent } = request;
  // Whatever the answer, since the outer value may be built from a rejection or a failure.
  for (const tags of request.options.tags.values()) for (const tag of tags) parent?.tags.add(tag);
  let work: Promise<void> | undefined;
  try {
    await call.run(() => (work = new ReadLoop(request).run()));
  } catch (error) {
    if (!call.isGone) throw error;
    // The loader has the signal, and may be using what belongs to its caller.
    await request.loading?.catch(ignore);
    // A token that comes late is handed back.
    if (work) core.background.add(work, REPLY_MS);
    const timedOut = error instanceof DeadlineError;
    if (timedOut && found.size === request.keys.length) return;
    if (timedOut) core.stats.deadlines++;
    throw error;
  } finally {
    for (const { outcome, tags, short } of found.values()) {
      core.stats[outcome]++;
      if (!parent || parent.ended) continue;
      for (const tag of tags) parent.tags.add(tag);
      parent.short ||= short;
    }
  }
}

class ReadLoop {
  readonly #request: Request;
  readonly #core: Core;
  /** The tokens in hand. The first holds the place. */
  #leases: Lease[] = [];
  /** With the pause that the server suggests. */
  readonly #busy = new Map<string, number>();
  /** Keys whose primary is down or refuses writes. */
  readonly #offline = new Set<string>();
  /** The values that came with `ask`, which serve if CG.GET is impossible. */
  readonly #spare = new Map<string, Answer>();
  /** How often each key has given a value that cannot be decoded. */
  readonly #undecodable = new Map<string, number>();
  readonly #deleted = new Set<string>();

  constructor(request: Request) {
    this.#request = request;
    this.#core = request.core;
  }

  async run(): Promise<void> {
    const request = this.#request;
    const turn = this.#core.local && turnIfDue(this.#core);
    if (turn) await turn;
    request.call.throwIfGone();
    let keys = (await Promise.all(request.keys.map((key) => this.#lookUp(key)))).flat();
    if (keys.length > 0) {
      // The turn comes before any token. Otherwise the read that has the turn could need a key
      // whose token is held by one that waits for the turn.
      const turns = request.outer?.turns;
      await turns?.acquire(request.call.gone);
      try {
        do keys = await this.#round(keys);
        while (keys.length > 0 && !request.failure);
      } finally {
        turns?.release();
      }
    }
    if (request.failure) throw request.failure.error;
  }

  /** Gives the key back if it needs more than CG.READ. */
  async #lookUp(key: string): Promise<string[]> {
    const request = this.#request;
    const { first, codec } = request.options;
    const args = request.args(key);
    const hit = !first && args.length === 0 && findLocally(this.#core, key, codec);
    if (hit) {
      request.found.set(key, { ...hit, tags: [], short: false });
      return [];
    }
    try {
      const answer = await (first?.answer ??
        sendRead(this.#core, request.call, key, args, !!request.parent));
      if (answer.status !== "ask") await this.#take(key, { answer, asked: 0 });
      else if (answer.value) this.#spare.set(key, answer);
      return answer.status === "ask" || this.#undecodable.has(key) ? [key] : [];
    } catch (error) {
      this.#takeError(key, error);
      return this.#offline.has(key) ? [key] : [];
    }
  }

  /** Gives the keys that still have no answer. */
  async #round(keys: string[]): Promise<string[]> {
    const request = this.#request;
    const { call, found, outer } = request;
    const missing = () => keys.filter((key) => !found.has(key));
    const online = () => missing().filter((key) => !this.#offline.has(key));

    this.#busy.clear();
    await this.#askAll(online());
    const [firstBusy] = this.#busy;
    const hasCold = () => this.#leases.some(({ key }) => !found.has(key));
    if (firstBusy && !hasCold() && this.#offline.size === 0 && !request.failure) {
      await this.#useLeases(outer);
      await this.#wait(...firstBusy);
      if (this.#leases.length > 0) {
        await this.#askAll(online().filter((key) => key !== firstBusy[0]));
      }
    }
    await this.#useLeases(outer);

    if (this.#offline.size > 0) {
      await this.#core.fallback.read(request, [...this.#offline]);
      this.#offline.clear();
    }
    const left = missing();
    if (left.length > 0 && !request.failure) {
      call.throwIfGone();
      const repeated = left.some((key) => (this.#undecodable.get(key) ?? 0) > 1);
      if (repeated) await sleep(UNDECODABLE_PAUSE_MS, call.gone);
    }
    return left;
  }

  /** `outer` is the load that enclosed this read when it asked for the tokens. */
  async #useLeases(outer: Request["outer"]): Promise<void> {
    const request = this.#request;
    const leases = this.#leases.splice(0);
    if (leases.length === 0) return;
    // In the background, a nested refresh would run on in a place that is no longer its own.
    const mayDefer = this.#core.settings.backgroundRefresh && !outer;
    if (request.call.isGone || outer?.ended) await release(this.#core, leases);
    else if (mayDefer && leases.every(({ key }) => request.found.has(key))) {
      refreshLater(request, leases);
    } else await loadNow(request, leases);
  }

  /** Sends CG.GET for each key, so that all the tokens in hand share one place. */
  async #askAll(keys: string[]): Promise<void> {
    const askEach = (some: string[]) => {
      const within = this.#leases[0]?.token ?? this.#request.outer?.fields.token;
      return Promise.all(some.map((key) => this.#ask(key, within)));
    };
    const alone = this.#leases.length === 0 ? 1 : 0;
    await askEach(keys.slice(0, alone));
    const anchor = this.#leases[0];
    await askEach(keys.slice(alone));

    // These took a place each, since the first key gave no token, or one under no ceiling.
    const [placed, ...extra] = this.#leases.filter(
      ({ token }) => ceilings(token) > ceilings(anchor?.token),
    );
    if (!placed) return;
    const others = this.#leases.filter((lease) => lease !== placed && !extra.includes(lease));
    this.#leases = [placed, ...others];
    const again = [...extra.map(({ key }) => key), ...this.#busy.keys()];
    await this.#unlessDown(placed.key, () => release(this.#core, extra)).catch(ignore);
    this.#busy.clear();
    await askEach(again);
  }

  async #ask(key: string, within: string | undefined): Promise<void> {
    if (this.#request.call.isGone) return;
    const args = this.#request.args(key);
    if (within) args.push("WITHIN", within);
    if (this.#undecodable.has(key)) args.push("REFRESH");
    const asked = nextEvent();
    let reply: Promise<Answer> | undefined;
    let answer: Answer;
    try {
      answer = await this.#unlessDown(key, () => (reply = this.#core.server.get(key, args)));
    } catch (error) {
      reply?.then((late) => {
        if (hasToken(late)) void release(this.#core, [{ key, token: late.detail, asked }]);
      }, ignore);
      return this.#takeError(key, error);
    }
    await this.#take(key, { answer, asked });
  }

  async #wait(key: string, pauseMs: number): Promise<void> {
    const { call, parent, outer } = this.#request;
    if (this.#core.closed) throw closedError();
    const args = this.#request.args(key);
    if (outer?.fields.token) args.push("WITHIN", outer.fields.token);
    const waiter = { arrived: call.arrived, deadline: call.deadline, signal: call.gone, args };
    const { waiting } = this.#core;
    const reply = await (parent
      ? waiting.waitAlone(key, waiter, pauseMs)
      : waiting.wait(key, waiter));
    if (reply) await this.#take(key, reply);
  }

  /** Acts on a reply. It never rejects, so that one bad key loses no other's token. */
  async #take(key: string, { answer, asked, connection }: Reply): Promise<void> {
    const request = this.#request;
    const { status, detail } = answer;
    const age = ageArguments(request.viewBegan, performance.now());
    const leases = hasToken(answer) ? [{ key, token: detail, asked, age, connection }] : [];
    const wasUndecodable = this.#undecodable.has(key);
    if (status === "load") {
      this.#leases.push(...leases);
    } else if (status === "busy") {
      this.#busy.set(key, Number(detail));
    } else if (status === "failed") {
      this.#core.stats.failed++;
      request.fail(new LoadFailedError(key, Number(detail)));
    } else if (status === "reject") {
      const value = new RejectedError(key, detail);
      request.found.set(key, { value, outcome: "rejected", tags: [], short: false });
    } else {
      try {
        this.#accept(key, answer);
      } catch (error) {
        return this.#takeUndecodable(key, error, leases);
      }
      // Another reader has replaced the value that this one asked to refresh.
      if (wasUndecodable) void release(this.#core, leases);
      else this.#leases.push(...leases);
    }
    this.#undecodable.delete(key);
  }

  /** Throws the codec's error. */
  #accept(key: string, answer: Answer): void {
    const { status, tags } = answer;
    const value = this.#request.decode(answer.value);
    const outcome = status === "hit" ? "hits" : status === "null" ? "nulls" : "stale";
    this.#request.found.set(key, { value, outcome, tags, short: isShort(answer) });
  }

  /** Of all its readers, the one that REFRESH gives a token deletes the value. */
  async #takeUndecodable(key: string, error: unknown, leases: Lease[]): Promise<void> {
    const times = (this.#undecodable.get(key) ?? 0) + 1;
    this.#spare.delete(key);
    if (this.#deleted.has(key)) {
      this.#request.fail(error);
    } else if (leases.length === 0 && times <= UNDECODABLE_PAUSES) {
      this.#undecodable.set(key, times);
    } else {
      this.#undecodable.delete(key);
      this.#deleted.add(key);
      this.#core.stats.decodeErrors++;
      const message = `the cached value of ${JSON.stringify(key)} cannot be decoded`;
      this.#core.report(new Error(message, { cause: error }));
      await this.#unlessDown(key, () => this.#core.server.send("CG.DEL", key)).catch(
        (refusal: unknown) => this.#takeError(key, refusal),
      );
    }
    void release(this.#core, leases);
  }

  #takeError(key: string, error: unknown): void {
    const { server, breakers } = this.#core;
    if (!server.refusesWrites(error) && !(breakers && server.isDown(error))) {
      return this.#request.fail(error);
    }
    const spare = this.#spare.get(key);
    try {
      if (spare) return this.#accept(key, spare);
    } catch (cause) {
      this.#core.report(cause);
    }
    this.#offline.add(key);
  }

  #unlessDown<T>(key: string, send: () => Promise<T>): Promise<T> {
    const core = this.#core;
    return core.breakers?.run(key, core.silenceMs(this.#request.call), send) ?? send();
  }
}

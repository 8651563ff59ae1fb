/** Carries out the actions of one read, within its deadline. */

import { setTimeout as sleep } from "node:timers/promises";
import { Call, type Semaphore } from "./call.js";
import type { Codec } from "./codec.js";
import { Load, olderView } from "./context.js";
import type { Core } from "./core.js";
import { DeadlineError, RecursiveLoadError } from "./errors.js";
import type { Local } from "./local.js";
import { loadNow, refreshLater, release } from "./loading.js";
import type { BatchLoader, Options, Tag } from "./options.js";
import { gateArguments, isLease, type Lease, toAnswer } from "./protocol.js";
import { type Action, type Event, type Found, Read } from "./read.js";

// For readers with no deadline.
const LONGEST_WAIT_MS = 3_600_000;

/** What a caller asks for. */
export interface Query {
  keys: readonly string[];
  loader: BatchLoader<unknown>;
  codec: Codec<unknown>;
  options: Options;
  tagsOf(key: string): readonly Tag[];
  signatureOf(key: string): string | undefined;
  viewBegan?: number;
  /** If the read of one key has begun already, its call, and the reply to its CG.READ if any. */
  begun?: { call: Call; event?: Event };
}

export class Reader {
  readonly core: Core;
  readonly query: Query;
  readonly call: Call;
  /** The load whose loader makes this read, of any guard. */
  readonly parent = Load.current();
  readonly viewBegan?: number;
  readonly #read: Read;
  /** The requests that have no answer yet, and the tokens that no load has taken over. */
  readonly #unfinished = new Map<number, Lease | undefined>();
  /** The load whose place the tokens in hand may be using. */
  #askedWithin?: Load;
  #turns?: Semaphore;

  constructor(core: Core, query: Query) {
    const { keys, codec, options, begun } = query;
    this.core = core;
    this.query = query;
    this.call = begun?.call ?? new Call(options, this.parent?.fields.signals);
    this.viewBegan = olderView(query.viewBegan, this.parent?.fields.viewBegan);
    for (const { fields } of this.parent?.enclosing(core) ?? []) {
      const own = keys.find((key) => fields.keys.includes(key));
      if (own !== undefined) throw new RecursiveLoadError(own);
    }
    this.#read = new Read({
      keys,
      decode: (bytes) => bytes && codec.decode(bytes),
      expectsMiss: begun !== undefined && !begun.event,
      isCluster: core.server.adapter.isCluster,
      // In the background, a nested refresh would run on in a place that is no longer its own.
      refreshesLater: core.settings.backgroundRefresh && !this.outer,
    });
  }

  /** The nearest load of this guard that still waits for this read. */
  get outer(): Load | undefined {
    return this.parent?.enclosing(this.core)[0];
  }

  /** The options that CG.READ and CG.GET share. */
  args(key: string): string[] {
    const args = gateArguments(this.query.options.caller, this.query.signatureOf(key));
    if (this.parent) args.push("META");
    return args;
  }

  /** A read that is nested, or has a caller or a signature, has no local level. */
  local(key: string): Local | undefined {
    return this.core.local && this.args(key).length === 0 ? this.core.local : undefined;
  }

  /** Gives every key's result, or throws. */
  async run(): Promise<ReadonlyMap<string, Found>> {
    const { core, call } = this;
    const { found } = this.#read;
    try {
      const steps = this.#read.steps();
      for (let step = steps.next(); !step.done;) {
        call.throwIfGone();
        step = steps.next((await this.#perform(step.value)) ?? []);
      }
    } catch (error) {
      if (!(error instanceof DeadlineError)) throw error;
      const missing = this.query.keys.filter((key) => !found.has(key));
      // With an old value for each key, only a refresh is given up.
      if (missing.length > 0 && !this.#read.failure) {
        core.stats.deadlines++;
        for (const key of missing) core.count(key, "deadline");
        throw error;
      }
    } finally {
      this.#finish();
    }
    if (this.#read.failure) throw this.#read.failure.error;
    return found;
  }

  #finish(): void {
    const { core, parent, query } = this;
    this.#turns?.release();
    for (const [number, lease] of this.#unfinished) {
      if (lease) void release(core, [lease]);
      else core.inbox.cancel(number);
    }
    for (const [key, { outcome }] of this.#read.found) core.count(key, outcome);
    if (!parent || parent.hasEnded) return;
    for (const key of query.keys) {
      const { tags = [], isShort = false } = this.#read.found.get(key) ?? {};
      // The given tags too, since the outer value may be built from a rejection or a failure.
      for (const tag of [...query.tagsOf(key), ...tags]) parent.tags.add(tag);
      parent.isShort ||= isShort;
    }
  }

  #perform(action: Action): Promise<readonly Event[] | void> | void {
    const { core, call } = this;
    if ("leases" in action) {
      for (const { request } of action.leases) this.#unfinished.delete(request);
    }
    switch (action.do) {
      case "look":
        return this.#look(action.keys);
      case "take turn": {
        const turns = this.outer?.turns;
        return turns?.acquire(call).then(() => void (this.#turns = turns));
      }
      case "ask":
        return call.wait(this.#ask(action));
      case "load":
        if (this.#askedWithin?.hasEnded) return call.wait(release(core, action.leases));
        return loadNow(this, action.leases);
      case "refresh later":
        return refreshLater(this, action.leases);
      case "release":
        return call.wait(release(core, action.leases));
      case "fall back":
        return core.fallback.read(this, action.keys);
      case "delete undecodable":
        return call.wait(this.#delete(action.key, action.error));
      case "report":
        return core.report(action.error);
      case "pause":
        return call.wait(sleep(action.ms));
    }
  }

  async #look(keys: readonly string[]): Promise<Event[]> {
    const { core, call, query } = this;
    if (query.begun?.event) return [query.begun.event];
    if (core.local) await core.turnIfDue();
    const lookUp = async (key: string): Promise<Event> => {
      const hit = this.local(key) && core.findLocally(key, query.codec);
      if (hit) return { key, status: "found", found: { ...hit, outcome: "local" } };
      return core.look(key, this.args(key), call, this.parent !== undefined);
    };
    return call.wait(Promise.all(keys.map(lookUp)));
  }

  #ask({ keys, within, waits = false }: Action & { do: "ask" }): Promise<Event[]> {
    if (!within) this.#askedWithin = this.outer;
    const token = within ?? this.#askedWithin?.fields.token;
    const shared = token ? ["WITHIN", token] : [];
    const requests = keys.map((key) => ({ key, number: this.core.inbox.open(key) }));
    const isOneLoad = keys.length > 1 && !this.core.server.adapter.isCluster;
    if (isOneLoad) shared.push("LOAD", String(requests[0]?.number));
    return Promise.all(requests.map(({ key, number }) => this.#askOne(key, number, shared, waits)));
  }

  async #askOne(key: string, number: number, shared: string[], waits: boolean): Promise<Event> {
    const { core, call } = this;
    const local = this.local(key);
    const args = [...(local?.keep ?? ["INBOX", core.inbox.name]), "REQUEST", String(number)];
    args.push(...gateArguments(this.query.options.caller, this.query.signatureOf(key)), ...shared);
    if (this.#read.undecodable.has(key)) args.push("REFRESH");
    const send = async () => {
      const waitMs = Math.max(1, Math.min(Math.ceil(call.leftMs), LONGEST_WAIT_MS));
      const words = waits ? [...args, "WAIT", String(waitMs)] : args;
      const reply = await core.unlessDown(key, () => core.server.send("CG.GET", key, words), call);
      const answer = toAnswer(key, reply, number);
      const isMiss = ["load", "queued", "busy"].includes(answer.status);
      core.missesInARow = isMiss ? core.missesInARow + 1 : 0;
      return answer;
    };

    this.#unfinished.set(number, undefined);
    const event = await core.inbox
      .answer(number, local ? () => local.keeping(key, send) : send)
      .catch((error: unknown) => core.toFailure(key, error));
    if ("error" in event) core.missesInARow = 0;
    if (isLease(event)) {
      this.#unfinished.set(number, event);
    } else {
      this.#unfinished.delete(number);
      core.inbox.forget(number);
    }
    return event;
  }

  async #delete(key: string, cause: unknown): Promise<Event[]> {
    const { core } = this;
    core.stats.decodeErrors++;
    core.report(
      new Error(`the cached value of ${JSON.stringify(key)} cannot be decoded`, { cause }),
    );
    core.local?.dropKey(key);
    return core
      .unlessDown(key, () => core.server.send("CG.DEL", key, []), this.call)
      .then(
        () => [],
        (error: unknown) => [core.toFailure(key, error)],
      );
  }
}

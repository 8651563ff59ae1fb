/** What all the calls of one guard share, and the first step of every read. */

import { setImmediate as nextTurn } from "node:timers/promises";
import type { Adapter } from "./adapters/adapter.js";
import { Background, waitAtMost } from "./async.js";
import type { Call } from "./call.js";
import type { Codec } from "./codec.js";
import { Inbox } from "./inbox.js";
import { Local } from "./local.js";
import type { Settings } from "./options.js";
import { Breakers } from "./outage/breakers.js";
import { Fallback } from "./outage/fallback.js";
import { Invalidations } from "./outage/invalidations.js";
import { Server, toAnswer } from "./protocol.js";
import type { Event } from "./read.js";
import { type Outcome, STAT_OF, Stats } from "./stats.js";

// Local hits never wait, so a loop of them would keep the event loop from reading the inbox.
const LOCAL_LOOKS_PER_TURN = 1000;

export class Core {
  readonly settings: Settings;
  readonly server: Server;
  readonly inbox = new Inbox(this);
  readonly fallback: Fallback;
  readonly invalidations = new Invalidations(this);
  /** Only with `fallbackLoads`. */
  readonly breakers?: Breakers;
  /** Only with `localBytes`. */
  readonly local?: Local;
  readonly background = new Background();
  readonly stats = new Stats();
  refreshing = 0;
  missesInARow = 0;
  isClosed = false;
  #localLooks = 0;
  readonly #stopWatchingSelect?: () => void;

  constructor(adapter: Adapter, settings: Settings) {
    this.settings = settings;
    this.server = new Server(adapter, settings.keyPrefix);
    this.fallback = new Fallback(settings.fallbackLoads);
    if (settings.localBytes > 0 && adapter.connect) {
      this.local = new Local(this.inbox, settings);
      this.#stopWatchingSelect = adapter.onSelect?.(() => this.local?.dropAll());
    }
    if (settings.fallbackLoads > 0) {
      // A server that is back still has the values that could not be invalidated.
      const catchUp = () => waitAtMost(settings.breakerTimeoutMs, this.invalidations.retry());
      this.breakers = new Breakers(this.server, catchUp);
    }
  }

  /** Now and then, a promise to await before `findLocally`. */
  turnIfDue(): Promise<void> | undefined {
    return ++this.#localLooks % LOCAL_LOOKS_PER_TURN === 0 ? nextTurn() : undefined;
  }

  /** Gives the reader's own copy of a value, null for an absent row, or nothing. */
  findLocally(key: string, codec: Codec<unknown>): { value: unknown } | undefined {
    const bytes = this.local?.get(key);
    const hit = bytes === undefined ? undefined : tryToDecode(bytes, codec);
    if (!hit) return undefined;
    this.stats.localHits++;
    if (bytes) this.stats.hits++;
    else this.stats.nulls++;
    return hit;
  }

  /** Sends CG.READ, and never rejects. `args` are the gate's, and META for a nested read. */
  look(key: string, args: string[], call: Call, isNested = false): Promise<Event> {
    const local = args.length === 0 ? this.local : undefined;
    const send = async () =>
      toAnswer(key, await this.read(key, local?.keep ?? args, call, !local && !isNested));
    return (local?.keeping(key, send) ?? send()).catch((error) => this.toFailure(key, error));
  }

  /** Gives the reply to CG.READ as it is. */
  read(key: string, args: readonly string[], call: Call, replicaWillDo: boolean): Promise<unknown> {
    const { server, breakers } = this;
    const onAny = () => server.send("CG.READ", key, args, { replicaWillDo });
    if (!breakers) return onAny();
    const onPrimary = () => this.unlessDown(key, () => server.send("CG.READ", key, args), call);
    if (!replicaWillDo || !server.adapter.mayUseReplicas) return onPrimary();
    return breakers.read(key, this.#silenceMs(call), onAny, onPrimary);
  }

  unlessDown<T>(key: string, send: () => Promise<T>, read?: Call): Promise<T> {
    return this.breakers?.run(key, this.#silenceMs(read), send) ?? send();
  }

  toFailure(key: string, error: unknown): Event {
    const { server, breakers } = this;
    const isDown = breakers && !this.isClosed && server.isDown(error);
    const status = isDown || server.refusesWrites(error) ? "offline" : "error";
    return { key, status, error: server.explain(error) };
  }

  /** Says how a key was answered or refused. Local hits and deadlines are in `stats` already. */
  count(key: string, outcome: Outcome): void {
    if (outcome !== "local" && outcome !== "deadline") this.stats[STAT_OF[outcome]]++;
    try {
      this.settings.observer?.read?.(key, outcome);
    } catch (error) {
      this.report(error);
    }
  }

  /** A handler that throws must not leave a token behind. */
  report(error: unknown): void {
    try {
      this.settings.onError(this.server.explain(error));
    } catch (thrown) {
      console.warn("cacheguard: onError threw", thrown);
    }
  }

  async close(): Promise<void> {
    this.isClosed = true;
    this.#stopWatchingSelect?.();
    this.inbox.close();
    await this.invalidations.close();
  }

  /** How long a call bears with a silent server. Half of a read's time is left for its fallback. */
  #silenceMs(read: Call | undefined): number {
    return Math.min(this.settings.breakerTimeoutMs, (read?.timeoutMs ?? Infinity) / 2);
  }
}

/** Gives nothing if the codec throws. The rules of a read then replace the value. */
export function tryToDecode(bytes: Buffer | null, codec: Codec<unknown>) {
  try {
    return { value: bytes && codec.decode(bytes) };
  } catch {
    return undefined;
  }
}

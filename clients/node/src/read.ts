/**
 * The rules of one read: look the keys up, load those that fall to it, and wait for the rest.
 * There is no I/O and no clock here. `steps` yields each action, and is given what came of it.
 */

import { LoadFailedError, RejectedError } from "./errors.js";
import type { Tag } from "./options.js";
import { type Answer, isLease, type Lease } from "./protocol.js";
import type { Outcome } from "./stats.js";

/** The freshness of what is built from a value that has no more than this. */
export const SHORT_MS = 1000;
// While another reader deletes an undecodable value: a second in all, and then this one does.
const UNDECODABLE_PAUSE_MS = 20;
const UNDECODABLE_PAUSES = 50;

export type Action =
  | { do: "look" | "fall back"; keys: readonly string[] }
  /** CG.GET for each. Without `within`, they are within the enclosing load. */
  | { do: "ask"; keys: readonly string[]; within?: string; waits?: boolean }
  | { do: "load" | "refresh later" | "release"; leases: readonly Lease[] }
  | { do: "delete undecodable"; key: string; error: unknown }
  | { do: "report"; error: unknown }
  | { do: "pause"; ms: number }
  | { do: "take turn" };

export type Event =
  | Answer
  | { key: string; status: "found"; found: Found }
  /** An old value can stand in when the primary is `offline`, or when `the database failed`. */
  | { key: string; status: "offline" | "the database failed" | "error"; error: unknown };

export interface Found {
  /** For `rejected` and `failed`, the error. */
  value: unknown;
  outcome: Outcome;
  tags?: readonly Tag[];
  /** What is built from it must not be fresh for more than a second. */
  isShort?: boolean;
}

export interface Plan {
  keys: readonly string[];
  /** It throws if the bytes are no value. */
  decode(bytes: Buffer | null): unknown;
  /** The key is probably missing, so the read begins with CG.GET. */
  expectsMiss: boolean;
  isCluster: boolean;
  refreshesLater: boolean;
}

type Steps = Generator<Action, void, readonly Event[]>;

export function isShort({ freshMs }: Answer): boolean {
  return freshMs >= 0 && freshMs <= SHORT_MS;
}

export class Read {
  readonly found = new Map<string, Found>();
  /** A key's error ends the read, once the other keys' tokens have been used. */
  failure?: { error: unknown };
  /** How often each key has given a value that cannot be decoded. These are asked with REFRESH. */
  readonly undecodable = new Map<string, number>();
  readonly #plan: Plan;
  /** The tokens in hand. The first holds the place. */
  #leases: Lease[] = [];
  /** With the pause that the server suggests. */
  readonly #busy = new Map<string, number>();
  readonly #offline = new Set<string>();
  /** The values that came with `ask`, which serve if CG.GET is impossible. */
  readonly #spare = new Map<string, Answer>();
  readonly #deleted: string[] = [];
  #pauseWithNoInbox = 1;

  constructor(plan: Plan) {
    this.#plan = plan;
  }

  *steps(): Steps {
    const { keys, expectsMiss } = this.#plan;
    const first = expectsMiss ? yield { do: "ask", keys, waits: true } : undefined;
    // CG.READ works where CG.GET does not: on a replica, and while writes are refused.
    if (first?.every((event) => !("error" in event))) {
      yield* this.#take(first);
      yield* this.#useLeases();
    } else {
      yield* this.#take(yield { do: "look", keys });
      // The turn comes before any token. Otherwise the read that has the turn could need a key
      // whose token is held by one that waits for the turn.
      if (this.#missing().length > 0) yield { do: "take turn" };
    }
    while (this.#missing().length > 0) yield* this.#round();
  }

  #missing(): string[] {
    return this.failure ? [] : this.#plan.keys.filter((key) => !this.found.has(key));
  }

  *#round(): Steps {
    const online = () => this.#missing().filter((key) => !this.#offline.has(key));
    const keys = online();
    const isAlone = keys.length === 1 && this.#offline.size === 0;
    this.#busy.clear();
    if (!isAlone) yield* this.#askPage(keys);
    const [awaited] = isAlone ? keys : this.#busy.keys();
    const hasWork = this.#offline.size > 0 || this.#leases.some(({ key }) => !this.found.has(key));
    // Two pages that waited with tokens in hand could block each other.
    yield* this.#useLeases();

    if (awaited !== undefined && !hasWork && !this.failure) {
      this.#busy.clear();
      yield* this.#take(yield { do: "ask", keys: [awaited], waits: true });
      const ms = this.#busy.get(awaited);
      if (ms !== undefined) yield { do: "pause", ms };
      if (this.#leases.length > 0) yield* this.#askPage(online().filter((key) => key !== awaited));
      yield* this.#useLeases();
    }
    if (this.#offline.size > 0 && !this.failure) {
      yield* this.#take(yield { do: "fall back", keys: [...this.#offline] });
      this.#offline.clear();
    }
    if (this.#missing().some((key) => (this.undecodable.get(key) ?? 0) > 1)) {
      yield { do: "pause", ms: UNDECODABLE_PAUSE_MS };
    }
  }

  /** Asks for each key with no wait, so that all the tokens in hand share one place. */
  *#askPage(keys: readonly string[]): Steps {
    // One server shares a place among the keys that are asked for together. A cluster needs a token.
    const alone = this.#plan.isCluster && this.#leases.length === 0 ? 1 : 0;
    yield* this.#ask(keys.slice(0, alone));
    const held = this.#leases.length;
    yield* this.#ask(keys.slice(alone));
    const [placed, ...others] = this.#leases.slice(held).filter((lease) => lease.placed);
    if (!placed) return;
    const extra = this.#plan.isCluster ? others : [];
    this.#leases = [placed, ...this.#leases.filter((l) => l !== placed && !extra.includes(l))];
    if (!this.#plan.isCluster) return;
    if (extra.length > 0) yield { do: "release", leases: extra };
    const again = [...extra.map(({ key }) => key), ...this.#busy.keys()];
    this.#busy.clear();
    yield* this.#ask(again);
  }

  *#ask(keys: readonly string[]): Steps {
    if (keys.length === 0) return;
    yield* this.#take(yield { do: "ask", keys, within: this.#leases[0]?.detail });
  }

  *#useLeases(): Steps {
    const leases = this.#leases.splice(0);
    if (leases.length === 0) return;
    const canWait = this.#plan.refreshesLater && leases.every(({ key }) => this.found.has(key));
    yield* this.#take(yield { do: canWait ? "refresh later" : "load", leases });
  }

  *#take(events: readonly Event[]): Steps {
    const unheard: unknown[] = [];
    for (const event of events) {
      const { key } = event;
      if ("found" in event) this.found.set(key, event.found);
      else if (!("error" in event)) yield* this.#takeAnswer(event);
      else if (event.status === "offline") yield* this.#takeOffline(key);
      else if (event.status === "error" || !this.found.has(key)) this.#fail(key, event.error);
      else if (!unheard.includes(event.error)) unheard.push(event.error);
    }
    for (const error of unheard) if (error !== this.failure?.error) yield { do: "report", error };
  }

  *#takeAnswer(answer: Answer): Steps {
    const { key, status, detail } = answer;
    if (status === "ask") {
      if (answer.value) this.#spare.set(key, answer);
    } else if (status === "busy") {
      // With no inbox yet, the poll loop is probably a moment from opening it.
      const mostMs = answer.epoch === undefined ? (this.#pauseWithNoInbox *= 2) : Infinity;
      this.#busy.set(key, Math.min(Number(detail), mostMs));
    } else if (status === "failed") {
      const error = new LoadFailedError(key, Number(detail));
      this.found.set(key, { value: error, outcome: "failed" });
      this.failure ??= { error };
    } else if (status === "reject") {
      this.found.set(key, { value: new RejectedError(key, detail), outcome: "rejected" });
    } else if (status !== "load") {
      try {
        this.#accept(answer);
      } catch (error) {
        return yield* this.#takeUndecodable(answer, error);
      }
    }
    const wasUndecodable = this.undecodable.delete(key);
    if (!isLease(answer)) return;
    // Another reader has replaced the value that this one asked to refresh.
    if (wasUndecodable && status === "refresh") yield { do: "release", leases: [answer] };
    else this.#leases.push(answer);
  }

  /** Throws the codec's error. */
  #accept(answer: Answer): void {
    const { key, status, tags } = answer;
    const value = this.#plan.decode(answer.value);
    const outcome = status === "hit" || status === "null" ? status : "stale";
    this.found.set(key, { value, outcome, tags, isShort: isShort(answer) });
  }

  /** Of all its readers, the one that REFRESH gives a token deletes the value. */
  *#takeUndecodable(answer: Answer, error: unknown): Steps {
    const { key } = answer;
    const times = (this.undecodable.get(key) ?? 0) + 1;
    this.#spare.delete(key);
    if (this.#deleted.includes(key)) {
      this.#fail(key, error);
    } else if (!isLease(answer) && times <= UNDECODABLE_PAUSES) {
      this.undecodable.set(key, times);
    } else {
      this.undecodable.delete(key);
      this.#deleted.push(key);
      yield* this.#take(yield { do: "delete undecodable", key, error });
    }
    if (isLease(answer)) yield { do: "release", leases: [answer] };
  }

  *#takeOffline(key: string): Steps {
    const spare = this.#spare.get(key);
    try {
      if (spare) return this.#accept(spare);
    } catch (error) {
      yield { do: "report", error };
    }
    this.#offline.add(key);
  }

  #fail(key: string, error: unknown): void {
    this.found.delete(key);
    this.failure ??= { error };
  }
}

/** The local level: the entries, and a tracker for each primary that was read from. */

import { after } from "./async.js";
import type { Core } from "./core.js";
import { Entries } from "./entries.js";
import { CacheGuardError } from "./errors.js";
import type { Answer } from "./server.js";
import { HEARTBEAT_MS, SILENCE_MS, Tracker } from "./tracker.js";

// A server that has refused tracking is asked again after this long, since an ACL can change.
const REFUSAL_PAUSE_MS = 5000;
// The server keeps the name of every tracked key, even of one that it rejects. So for this long
// after a rejection, a key is tracked only once the application's client has found it.
const WARY_MS = 60_000;
// Half of a pair has no UTF-8, so the server's name for such a key is another string.
const LONE_SURROGATE = /\p{Surrogate}/u;

export class Local {
  readonly entries: Entries;
  readonly #core: Core;
  /** By primary. A number is the time from which one that has ended may be replaced. */
  readonly #trackers = new Map<string, Tracker | number>();
  #toldOfRefusal = false;
  #waryUntil = 0;

  constructor(core: Core) {
    this.#core = core;
    this.entries = new Entries(core.settings.localBytes);
  }

  /**
   * Sends CG.READ on the tracked connection, if there is one. It gives nothing if no good reply
   * comes in time: the application's client knows best how to redirect, retry and fail.
   */
  read(key: string, limitMs: number): Promise<Answer | undefined> | undefined {
    const tracker = this.#tracker(key);
    if (!tracker || performance.now() < this.#waryUntil) return undefined;
    return new Promise((resolve) => {
      const timer = after(Math.min(limitMs, SILENCE_MS), () => resolve(undefined));
      void tracker.read(key).then((answer) => {
        clearTimeout(timer);
        this.#noteRejection(answer);
        resolve(answer);
      });
    });
  }

  /** Takes what the application's client has read. It may read the key again, to keep it. */
  noteUntracked(key: string, answer: Answer): Answer {
    this.#noteRejection(answer);
    const isFound = answer.status === "hit" || answer.status === "null";
    if (isFound && performance.now() < this.#waryUntil) void this.#tracker(key)?.read(key);
    return answer;
  }

  #noteRejection(answer: Answer | undefined): void {
    if (answer?.status === "reject") this.#waryUntil = performance.now() + WARY_MS;
  }

  close(): void {
    for (const tracker of this.#trackers.values()) if (tracker instanceof Tracker) tracker.end();
  }

  /** Gives only one that is up, and starts one if need be. */
  #tracker(key: string): Tracker | undefined {
    if (LONE_SURROGATE.test(key)) return undefined;
    const { server, settings, closed } = this.#core;
    const primary = server.primary(key);
    const known = this.#trackers.get(primary) ?? 0;
    if (known instanceof Tracker) return known.isUp ? known : undefined;
    if (closed || performance.now() < known) return undefined;

    const onEnd = (error: unknown) => {
      const refused = server.adapter.isReply(error) && !server.isTemporary(error);
      this.#trackers.set(primary, performance.now() + (refused ? REFUSAL_PAUSE_MS : HEARTBEAT_MS));
      if (!refused || this.#toldOfRefusal) return;
      this.#toldOfRefusal = true;
      const message = `the local level is off: the server refused tracking: ${String(error)}`;
      this.#core.report(new CacheGuardError(message, { cause: error }));
    };
    const fields = { server, entries: this.entries, ttlMs: settings.localTtlMs, someKey: key };
    this.#trackers.set(primary, new Tracker({ ...fields, onEnd }));
    return undefined;
  }
}

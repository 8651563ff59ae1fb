import type { Adapter } from "./adapter.js";
import { Background, waitAtMost } from "./async.js";
import { Breakers } from "./breakers.js";
import type { Call } from "./call.js";
import { Fallback } from "./fallback.js";
import { Invalidations } from "./invalidations.js";
import { Local } from "./local.js";
import type { Settings } from "./options.js";
import { Server } from "./server.js";
import { emptyStats } from "./stats.js";
import { Waiting } from "./waiting.js";

/** What all the calls of one guard share. */
export class Core {
  readonly settings: Settings;
  readonly server: Server;
  readonly waiting: Waiting;
  readonly fallback: Fallback;
  readonly invalidations: Invalidations;
  /** Only with `fallbackLoads`. */
  readonly breakers?: Breakers;
  /** Only with `localBytes`. */
  readonly local?: Local;
  readonly background = new Background();
  readonly stats = emptyStats();
  refreshing = 0;
  localLooks = 0;
  closed = false;

  constructor(adapter: Adapter, settings: Settings) {
    this.settings = settings;
    this.server = new Server(adapter, settings.keyPrefix);
    this.waiting = new Waiting(this);
    this.fallback = new Fallback(settings.fallbackLoads);
    this.invalidations = new Invalidations(this);
    if (settings.localBytes > 0 && adapter.connectForTracking) this.local = new Local(this);
    if (settings.fallbackLoads > 0) {
      // A server that is back still has the values that could not be invalidated.
      const catchUp = () => waitAtMost(settings.breakerTimeoutMs, this.invalidations.retry());
      this.breakers = new Breakers(this.server, catchUp);
    }
  }

  unlessDown<T>(key: string, send: () => Promise<T>): Promise<T> {
    return this.breakers?.run(key, this.settings.breakerTimeoutMs, send) ?? send();
  }

  /** How long a read bears with a silent server. Half of its time is left for the fallback. */
  silenceMs(call: Call): number {
    return Math.min(this.settings.breakerTimeoutMs, call.timeoutMs / 2);
  }

  /** A handler that throws must not leave a token behind. */
  report(error: unknown): void {
    try {
      this.settings.onError(error);
    } catch (thrown) {
      console.warn("cacheguard: onError threw", thrown);
    }
  }
}

/** Knows which primaries are down, so that readers fall back without waiting for them. */

import { type Heard, ignore, unlessSilent } from "../async.js";
import { CacheGuardError } from "../errors.js";
import type { Server } from "../protocol.js";

const PROBE_INTERVAL_MS = 500;
// For this long after a replica has failed, hits go to its primary.
const REPLICA_PAUSE_MS = 5000;

interface Breaker extends Heard {
  isOpen: boolean;
  lastProbe: number;
  replicas: Heard & { usedFrom: number };
}

type Send<T> = () => Promise<T>;

export class Breakers {
  readonly #server: Server;
  readonly #beforeClosing: () => Promise<void>;
  readonly #byPrimary = new Map<string, Breaker>();

  constructor(server: Server, beforeClosing: () => Promise<void>) {
    this.#server = server;
    this.#beforeClosing = beforeClosing;
  }

  /** Calls `send` unless the key's primary is down, and gives up once it is silent for so long. */
  run<T>(key: string, silenceMs: number, send: Send<T>): Promise<T> {
    const breaker = this.#breaker(key);
    if (breaker.isOpen) {
      this.#probe(breaker, key);
      return Promise.reject(new CacheGuardError("the server is down"));
    }
    return unlessSilent(breaker, silenceMs, send()).catch((error: unknown) => {
      if (this.#server.isDown(error)) breaker.isOpen = true;
      throw error;
    });
  }

  /** A replica's failure says nothing of its primary, so it opens no breaker. */
  read<T>(key: string, silenceMs: number, onAny: Send<T>, onPrimary: Send<T>): Promise<T> {
    const { isOpen, replicas } = this.#breaker(key);
    if (isOpen || performance.now() < replicas.usedFrom) return onPrimary();
    return unlessSilent(replicas, silenceMs / 2, onAny()).catch((error: unknown) => {
      if (!this.#server.isDown(error)) throw error;
      replicas.usedFrom = performance.now() + REPLICA_PAUSE_MS;
      return onPrimary();
    });
  }

  #breaker(key: string): Breaker {
    const primary = this.#server.primary(key);
    let breaker = this.#byPrimary.get(primary);
    if (!breaker) {
      const replicas = { lastReply: -Infinity, usedFrom: 0 };
      breaker = { isOpen: false, lastReply: -Infinity, lastProbe: -Infinity, replicas };
      this.#byPrimary.set(primary, breaker);
    }
    return breaker;
  }

  /** It goes through the client, which so learns of a failover. */
  #probe(breaker: Breaker, key: string): void {
    if (performance.now() - breaker.lastProbe < PROBE_INTERVAL_MS) return;
    breaker.lastProbe = performance.now();
    this.#server
      .send("CG.READ", key, [])
      .catch((error: unknown) => {
        if (this.#server.isDown(error)) throw error;
      })
      .then(this.#beforeClosing)
      .then(() => (breaker.isOpen = false), ignore);
  }
}

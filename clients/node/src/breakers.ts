/** Knows which primaries are down, so that readers fall back without waiting for them. */

import type { Argument } from "./adapter.js";
import { after, ignore } from "./async.js";
import { CacheGuardError } from "./errors.js";
import type { Answer, Server } from "./server.js";

const PROBE_INTERVAL_MS = 500;
// For this long after a replica has failed, hits go to its primary.
const REPLICA_PAUSE_MS = 5000;

interface Breaker {
  open: boolean;
  lastReply: number;
  lastProbe: number;
  replicas: { lastReply: number; usedFrom: number };
}

export class Breakers {
  readonly #server: Server;
  readonly #beforeClosing: () => Promise<void>;
  readonly #byPrimary = new Map<string, Breaker>();

  constructor(server: Server, beforeClosing: () => Promise<void>) {
    this.#server = server;
    this.#beforeClosing = beforeClosing;
  }

  /** Calls `send` unless the key's primary is down, and gives up once it is silent for so long. */
  async run<T>(key: string, silenceMs: number, send: () => Promise<T>): Promise<T> {
    const breaker = this.#breaker(key);
    if (breaker.open) {
      this.#probe(breaker, key);
      throw new CacheGuardError("the server is down");
    }
    try {
      const reply = await unlessSilent(breaker, silenceMs, send());
      breaker.lastReply = performance.now();
      return reply;
    } catch (error) {
      if (this.#server.isDown(error)) breaker.open = true;
      throw error;
    }
  }

  /** Sends CG.READ. A replica's failure says nothing of its primary, so it opens no breaker. */
  read(key: string, args: Argument[], replicaWillDo: boolean, silenceMs: number): Promise<Answer> {
    const server = this.#server;
    const onPrimary = () => this.run(key, silenceMs, () => server.read(key, args, false));
    if (!replicaWillDo || !server.adapter.mayUseReplicas) return onPrimary();
    const { open, replicas } = this.#breaker(key);
    if (open || performance.now() < replicas.usedFrom) return onPrimary();
    return unlessSilent(replicas, silenceMs / 2, server.read(key, args, true)).then(
      (answer) => {
        replicas.lastReply = performance.now();
        return answer;
      },
      (error: unknown) => {
        if (!server.isDown(error)) throw error;
        replicas.usedFrom = performance.now() + REPLICA_PAUSE_MS;
        return onPrimary();
      },
    );
  }

  isOpen(key: string): boolean {
    return this.#breaker(key).open;
  }

  #breaker(key: string): Breaker {
    const primary = this.#server.primary(key);
    let breaker = this.#byPrimary.get(primary);
    if (!breaker) {
      const replicas = { lastReply: -Infinity, usedFrom: 0 };
      breaker = { open: false, lastReply: -Infinity, lastProbe: -Infinity, replicas };
      this.#byPrimary.set(primary, breaker);
    }
    return breaker;
  }

  /** It goes through the client, which so learns of a failover. */
  #probe(breaker: Breaker, key: string): void {
    if (performance.now() - breaker.lastProbe < PROBE_INTERVAL_MS) return;
    breaker.lastProbe = performance.now();
    this.#server
      .read(key, [], false)
      .catch((error: unknown) => {
        if (this.#server.isDown(error)) throw error;
      })
      .then(this.#beforeClosing)
      .then(() => (breaker.open = false), ignore);
  }
}

/** A server that is answering the commands ahead of this one is busy, and not down. */
function unlessSilent<T>(
  node: { lastReply: number },
  silenceMs: number,
  reply: Promise<T>,
): Promise<T> {
  return new Promise((resolve, reject) => {
    let settled = false;
    let timer: NodeJS.Timeout;
    // After a stall of the event loop, timers run before the replies that have arrived are read.
    const checkIn = (ms: number) => (timer = after(ms, () => setImmediate(check)));
    const check = () => {
      if (settled) return;
      const leftMs = node.lastReply + silenceMs - performance.now();
      if (leftMs > 0) checkIn(leftMs);
      else reject(new CacheGuardError(`the server was silent for ${silenceMs} ms`));
    };
    // The time counts from when the client can have written the command.
    setImmediate(() => settled || checkIn(silenceMs));
    reply.then(resolve, reject).finally(() => {
      settled = true;
      clearTimeout(timer);
    });
  });
}

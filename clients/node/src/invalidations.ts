/** Sends invalidations, and sends again those that fail. */

import { randomUUID } from "node:crypto";
import { after, orAbort, waitAtMost } from "./async.js";
import { Connections } from "./connections.js";
import type { Core } from "./core.js";
import { CacheGuardError } from "./errors.js";
import type { Tag } from "./options.js";
import { tagArguments } from "./server.js";

const CONNECTIONS = 2;
const TAGS_PER_CALL = 10_000;
const MAX_QUEUED = 10_000;
const RETRY_INTERVAL_MS = 500;
// On a cluster, CG.INVALIDATE takes 2 s to say that a node has not confirmed.
const RETRY_TIMEOUT_MS = 3000;

export type Invalidation =
  | { command: "CG.DEL" | "CG.ADMIT"; key: string; args: string[] }
  | { command: "CG.INVALIDATE"; tags: Tag[]; args: string[] };

export function ofTags(tags: Tag[], args: string[]): Invalidation[] {
  return Array.from({ length: Math.ceil(tags.length / TAGS_PER_CALL) }, (_, n) => ({
    command: "CG.INVALIDATE",
    tags: tags.slice(n * TAGS_PER_CALL, (n + 1) * TAGS_PER_CALL),
    args,
  }));
}

export class Invalidations {
  readonly #core: Core;
  readonly #connections: Connections;
  /** By their JSON, so that none is queued twice. */
  readonly #queue = new Map<string, Invalidation>();
  #timer?: NodeJS.Timeout;
  #retrying?: Promise<void>;
  #closed = false;

  constructor(core: Core) {
    this.#core = core;
    this.#connections = new Connections(core.server, CONNECTIONS);
  }

  /** Tries each, queues those that may work later, and throws the first error. */
  async send(invalidations: Invalidation[], signal: AbortSignal): Promise<void> {
    const errors: unknown[] = [];
    let dropped = 0;
    const attempt = (invalidation: Invalidation) =>
      this.#sendOne(invalidation, signal).catch((error: unknown) => {
        errors.push(error);
        if (this.#core.server.isTemporary(error) && !this.#enqueue(invalidation)) dropped++;
      });
    // Keys first, or a value that a tag has dropped could be rebuilt from one of them.
    await Promise.all(invalidations.filter((each) => "key" in each).map(attempt));
    await Promise.all(invalidations.filter((each) => "tags" in each).map(attempt));
    if (dropped > 0) this.#reportLost(dropped, "the queue of retries is full or closed");
    if (errors.length > 0) throw errors[0];
  }

  /** Sends what is queued, or joins the attempt that is under way. It never rejects. */
  retry(): Promise<void> {
    return (this.#retrying ??= this.#retryAll().finally(() => {
      this.#retrying = undefined;
      this.#schedule();
    }));
  }

  async close(): Promise<void> {
    this.#closed = true;
    clearTimeout(this.#timer);
    await waitAtMost(
      RETRY_TIMEOUT_MS,
      Promise.resolve(this.#retrying).then(() => this.retry()),
    );
    if (this.#queue.size > 0) this.#reportLost(this.#queue.size, "the guard was closed");
    this.#queue.clear();
    this.#connections.close();
  }

  async #retryAll(): Promise<void> {
    const signal = AbortSignal.timeout(RETRY_TIMEOUT_MS);
    const attempts = [...this.#queue].map(async ([id, invalidation]) => {
      try {
        await this.#sendOne(invalidation, signal, true);
      } catch (error) {
        if (this.#core.server.isTemporary(error)) return;
        this.#core.report(error);
      }
      // If it has failed again meanwhile, this attempt may have come before that caller's write.
      if (this.#queue.get(id) === invalidation) this.#queue.delete(id);
    });
    await Promise.all(attempts);
  }

  #enqueue(invalidation: Invalidation): boolean {
    const id = JSON.stringify(invalidation);
    if (this.#closed || (this.#queue.size >= MAX_QUEUED && !this.#queue.has(id))) return false;
    this.#queue.set(id, invalidation);
    this.#schedule();
    return true;
  }

  #schedule(): void {
    if (this.#closed || this.#timer || this.#queue.size === 0) return;
    this.#timer = after(RETRY_INTERVAL_MS, () => {
      this.#timer = undefined;
      void this.retry();
    }).unref();
  }

  async #sendOne(invalidation: Invalidation, signal: AbortSignal, isRetry = false): Promise<void> {
    const { server } = this.#core;
    if (invalidation.command !== "CG.INVALIDATE") {
      const { command, key, args } = invalidation;
      const send = () => server.send(command, key, args);
      await orAbort(isRetry ? send() : this.#core.unlessDown(key, send), signal);
      return;
    }
    const { command, args, tags } = invalidation;
    // Any primary takes the call. A random one lets a retry get past one that has died.
    const anyKey = randomUUID();
    for (let hasAsked = false; ;) {
      const connection = await this.#connections.borrow(anyKey, signal);
      try {
        await connection.send([command, ...args, ...tagArguments(tags)], signal);
        return connection.giveBack();
      } catch (error) {
        if (server.isReadOnly(error) && !hasAsked) {
          hasAsked = true;
          // A write that changes nothing. The client learns from it where the key's primary is.
          await orAbort(server.send("CG.RELEASE", anyKey, ["0".repeat(32)]), signal);
          continue;
        }
        const wasStale = connection.reused && (server.isDown(error) || server.refusesWrites(error));
        if (!wasStale || signal.aborted) throw error;
      }
    }
  }

  #reportLost(count: number, why: string): void {
    this.#core.report(new CacheGuardError(`${count} invalidations were lost: ${why}`));
  }
}

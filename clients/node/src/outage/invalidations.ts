/** Sends invalidations, and sends again those that fail. */

import { randomUUID } from "node:crypto";
import type { Command, Connection } from "../adapters/adapter.js";
import { after, type Heard, REPLY_MS, unlessSilent, waitAtMost } from "../async.js";
import type { Call } from "../call.js";
import type { Core } from "../core.js";
import { CacheGuardError } from "../errors.js";
import type { Tag } from "../options.js";
import { tagArguments } from "../protocol.js";

const TAGS_PER_CALL = 10_000;
const MAX_QUEUED = 10_000;
const RETRY_INTERVAL_MS = 500;
// On a cluster, CG.INVALIDATE takes 2 s to say that a node has not confirmed.
const RETRY_TIMEOUT_MS = 3000;
// Short of the minutes after which firewalls drop a quiet connection and tell neither end.
const IDLE_MS = 30_000;

export type Invalidation =
  | { command: "CG.DEL" | "CG.ADMIT"; key: string; args: string[] }
  | { command: "CG.INVALIDATE"; tags: Tag[]; args: string[] };

interface Link extends Heard {
  connection: Connection;
  idleTimer: NodeJS.Timeout;
  /** Until it has, an error may be that of its handshake, which every later command would get. */
  hasWorked?: boolean;
}

export function ofTags(tags: Tag[], args: string[]): Invalidation[] {
  return Array.from({ length: Math.ceil(tags.length / TAGS_PER_CALL) }, (_, n) => ({
    command: "CG.INVALIDATE",
    tags: tags.slice(n * TAGS_PER_CALL, (n + 1) * TAGS_PER_CALL),
    args,
  }));
}

export class Invalidations {
  readonly #core: Core;
  /** CG.INVALIDATE may block, so it has a connection of its own to each primary. */
  readonly #links = new Map<string, Link>();
  /** By their JSON, so that none is queued twice. */
  readonly #queue = new Map<string, Invalidation>();
  #timer?: NodeJS.Timeout;
  #retrying?: Promise<void>;

  constructor(core: Core) {
    this.#core = core;
  }

  /** Tries each, queues those that may work later, and throws the first error. */
  async send(invalidations: Invalidation[], call: Call): Promise<void> {
    const core = this.#core;
    const left = new Set(invalidations);
    const errors: unknown[] = [];
    let isKeyLeft = false;
    const attempt = async (each: Invalidation) => {
      const send = () => this.#sendOne(each, call.timeoutMs);
      try {
        await ("key" in each ? core.unlessDown(each.key, send) : send());
      } catch (error) {
        errors.push(error);
        if (core.server.isTemporary(error)) return;
        left.delete(each);
      }
      if ("key" in each || !isKeyLeft) left.delete(each);
    };
    try {
      // Keys first, or a value that a tag has dropped could be rebuilt from one of them.
      for (const kind of ["key", "tags"]) {
        const some = invalidations.filter((each) => kind in each);
        if (some.length > 0) await call.wait(Promise.all(some.map(attempt)));
        // If a key is to be sent again, the tags must follow it again.
        isKeyLeft = some.some((each) => left.has(each));
      }
    } finally {
      const lost = [...left].filter((each) => !this.#enqueue(each)).length;
      if (lost > 0) this.#reportLost(lost, "the queue of retries is full or closed");
    }
    if (errors.length > 0) throw errors[0];
  }

  /** Sends what is queued, or joins the attempt that is under way. It never rejects. */
  retry(): Promise<void> {
    return (this.#retrying ??= this.#retryAll().then(() => {
      this.#retrying = undefined;
      this.#schedule();
    }));
  }

  async close(): Promise<void> {
    clearTimeout(this.#timer);
    const lastTry = Promise.resolve(this.#retrying).then(() => this.retry());
    await waitAtMost(RETRY_TIMEOUT_MS, lastTry);
    if (this.#queue.size > 0) this.#reportLost(this.#queue.size, "the guard was closed");
    this.#queue.clear();
    for (const [primary, link] of this.#links) this.#unlink(primary, link);
  }

  /** Tags follow keys, and stay in the queue while a key does. */
  async #retryAll(): Promise<void> {
    const left = new Map(this.#queue);
    let isKeyLeft = false;
    const attempt = async ([id, invalidation]: [string, Invalidation]) => {
      const staysIfSent = isKeyLeft;
      try {
        await this.#sendOne(invalidation);
        if (staysIfSent) return;
      } catch (error) {
        if (this.#core.server.isTemporary(error)) return;
        this.#core.report(error);
      }
      left.delete(id);
      // If it has failed again meanwhile, this attempt may have come before that caller's write.
      if (this.#queue.get(id) === invalidation) this.#queue.delete(id);
    };
    for (const kind of ["key", "tags"]) {
      const some = [...left].filter(([, each]) => kind in each);
      await waitAtMost(RETRY_TIMEOUT_MS, Promise.all(some.map(attempt)), { ref: false });
      isKeyLeft = some.some(([id]) => left.has(id));
    }
  }

  #enqueue(invalidation: Invalidation): boolean {
    const id = JSON.stringify(invalidation);
    const isFull = this.#queue.size >= MAX_QUEUED && !this.#queue.has(id);
    if (this.#core.isClosed || isFull) return false;
    this.#queue.set(id, invalidation);
    this.#schedule();
    return true;
  }

  #schedule(): void {
    if (this.#core.isClosed || this.#timer || this.#queue.size === 0) return;
    this.#timer = after(RETRY_INTERVAL_MS, () => {
      this.#timer = undefined;
      void this.retry();
    }).unref();
  }

  async #sendOne(invalidation: Invalidation, timeoutMs = 0): Promise<unknown> {
    const { server } = this.#core;
    const { command: name, args } = invalidation;
    if ("key" in invalidation) return server.send(name, invalidation.key, args);
    const command: Command = [name, ...args, ...tagArguments(invalidation.tags)];
    // Any primary takes the call. A random one lets a retry get past one that has died.
    const anyKey = randomUUID();
    // A connection that has been idle may be dead, so it gets less time and a second try.
    // One that has yet to give its first reply is only new.
    const wasLinked = Number.isFinite(this.#links.get(server.primary(anyKey))?.lastReply);
    const patienceMs = Math.max(timeoutMs, REPLY_MS);
    try {
      return await this.#sendBlocking(anyKey, command, wasLinked ? REPLY_MS : patienceMs);
    } catch (error) {
      if (server.refusesWrites(error)) {
        // A write that changes nothing. The client learns from it where the key's primary is.
        await server.send("CG.RELEASE", anyKey, ["0".repeat(32)]);
      } else if (!wasLinked || !server.isDown(error) || this.#core.isClosed) throw error;
      return this.#sendBlocking(anyKey, command, patienceMs);
    }
  }

  async #sendBlocking(key: string, command: Command, silenceMs: number): Promise<unknown> {
    const { server, settings } = this.#core;
    const { adapter } = server;
    // With room for one connection of the guard's own, the inbox has it.
    if (!adapter.connect || settings.waitConnections === 1) {
      return adapter.send(server.fullKey(key), command);
    }
    const primary = server.primary(key);
    const link: Link = this.#links.get(primary) ?? {
      connection: adapter.connect(primary),
      lastReply: -Infinity,
      idleTimer: after(IDLE_MS, () => this.#unlink(primary, link)).unref(),
    };
    this.#links.set(primary, link);
    link.idleTimer.refresh();
    try {
      const reply = await unlessSilent(link, silenceMs, link.connection.send(command));
      link.hasWorked = true;
      return reply;
    } catch (error) {
      const isUseless = !link.hasWorked || server.isDown(error) || server.refusesWrites(error);
      if (isUseless) this.#unlink(primary, link);
      throw error;
    }
  }

  #unlink(primary: string, link: Link): void {
    if (this.#links.get(primary) !== link) return;
    this.#links.delete(primary);
    clearTimeout(link.idleTimer);
    link.connection.close();
  }

  #reportLost(count: number, why: string): void {
    this.#core.report(new CacheGuardError(`${count} invalidations were lost: ${why}`));
  }
}

/**
 * The local level's two connections to one primary. One carries the reads that may be kept, and the
 * server redirects their invalidations to the other. That is RESP2's way, and the only one that
 * every version of both clients passes on. A tracker that has ended is replaced.
 */

import type { Argument, TrackingConnection } from "./adapter.js";
import { after } from "./async.js";
import type { Entries, Entry, Origin } from "./entries.js";
import { type Answer, type Server, toAnswer } from "./server.js";

export const HEARTBEAT_MS = 500;
// It counts from when a heartbeat was sent, since its reply may have lain unread.
export const SILENCE_MS = 1500;
// Longer, since new connections would only add to the load of a process that is late.
const REPLACE_MS = 5000;
const CONNECT_MS = 10_000;

export interface TrackerFields {
  server: Server;
  entries: Entries;
  ttlMs: number;
  /** Any key of the primary, without the prefix. */
  someKey: string;
  /** Called once, with the node's entries dropped. */
  onEnd: (error?: unknown) => void;
}

type SlotRange = [first: number, last: number, primary: [host: Buffer, port: number, id: Buffer]];

export class Tracker {
  readonly #fields: TrackerFields;
  readonly #primary: string;
  #connections: TrackingConnection[] = [];
  #reads?: TrackingConnection;
  #origin: Origin = { servedUntil: 0 };
  /** On a cluster. */
  #nodeId?: Buffer;
  #slots = "";
  /** For the next heartbeat, or for the end of the wait for a reply. */
  #timer?: NodeJS.Timeout;
  #ended = false;

  constructor(fields: TrackerFields) {
    this.#fields = fields;
    this.#primary = fields.server.primary(fields.someKey);
    this.#endIn(CONNECT_MS);
    this.#start().catch((error: unknown) => this.end(error));
  }

  get isUp(): boolean {
    return performance.now() < this.#origin.servedUntil;
  }

  /** Sends CG.READ, and keeps what may be kept. It gives nothing if the command fails. */
  async read(key: string): Promise<Answer | undefined> {
    const { server, entries } = this.#fields;
    const [pending, origin, sent] = [entries.beginRead(key), this.#origin, performance.now()];
    let entry: Entry | undefined;
    try {
      const reply = await this.#reads?.send(["CG.READ", server.fullKey(key), "META"]);
      const answer = toAnswer(reply);
      entry = this.#toEntry(answer, origin, sent);
      return answer;
    } catch (error) {
      if (server.isMoved(error)) this.#dropEntries();
      return undefined;
    } finally {
      entries.endRead(pending, entry);
    }
  }

  end(error?: unknown): void {
    if (this.#ended) return;
    this.#ended = true;
    clearTimeout(this.#timer);
    this.#fields.entries.dropOrigin(this.#origin);
    for (const connection of this.#connections) connection.close();
    this.#fields.onEnd(error);
  }

  async #start(): Promise<void> {
    // So that `onEnd` is never called from the constructor.
    await Promise.resolve();
    if (this.#ended) return;
    const [reads, pushes] = [this.#connect(), this.#connect()];
    const [hello, id] = await Promise.all([
      reads.send(["HELLO", "2"]),
      pushes.send(["CLIENT", "ID"]),
    ]);
    if (field(hello, "mode") === "cluster") {
      this.#nodeId = (await reads.send(["CLUSTER", "MYID"])) as Buffer;
    }
    await pushes.subscribe("__redis__:invalidate", (keys) => this.#takePush(keys));
    await reads.send(["CLIENT", "TRACKING", "ON", "REDIRECT", String(id)]);
    this.#reads = reads;
    await this.#beat(reads, pushes);
  }

  #connect(): TrackingConnection {
    const { server, someKey } = this.#fields;
    const connection = server.adapter.connectForTracking?.(server.fullKey(someKey), (error) =>
      this.end(error),
    );
    if (!connection) throw new TypeError("the adapter has no connectForTracking");
    this.#connections.push(connection);
    return connection;
  }

  /** It also asks what the server sends no push for. Unlike ROLE, every ACL allows HELLO. */
  async #beat(reads: TrackingConnection, pushes: TrackingConnection): Promise<void> {
    const { server, someKey } = this.#fields;
    const sent = performance.now();
    this.#endIn(REPLACE_MS);
    const [hello, ranges] = await Promise.all([
      reads.send(["HELLO", "2"]),
      this.#nodeId ? reads.send(["CLUSTER", "SLOTS"]) : [],
      pushes.send(["PING"]),
    ]);
    // After a failover, an old primary can go on for seconds in the belief that it still is one.
    const isPrimary =
      field(hello, "role") === "master" && server.primary(someKey) === this.#primary;
    if (this.#ended || !isPrimary) return this.end();

    const slots = (ranges as SlotRange[])
      .filter(([, , [, , id]]) => this.#nodeId?.equals(id))
      .map(([first, last]) => `${first}-${last}`)
      .sort()
      .join();
    if (slots !== this.#slots || !this.isUp) this.#dropEntries();
    this.#slots = slots;
    this.#origin.servedUntil = sent + SILENCE_MS;

    clearTimeout(this.#timer);
    this.#timer = after(sent + HEARTBEAT_MS - performance.now(), () => {
      this.#beat(reads, pushes).catch((error: unknown) => this.end(error));
    }).unref();
  }

  #endIn(ms: number): void {
    clearTimeout(this.#timer);
    // After a stall of the event loop, timers run before the replies that have arrived are read.
    const timer = after(ms, () => setImmediate(() => this.#timer === timer && this.end()));
    this.#timer = timer.unref();
  }

  #toEntry(answer: Answer, origin: Origin, sent: number): Entry | undefined {
    const { status, value, freshMs, tags } = answer;
    if ((status !== "hit" && status !== "null") || freshMs === 0) return undefined;
    const expires = sent + Math.min(this.#fields.ttlMs, freshMs < 0 ? Infinity : freshMs);
    return { value: value && value.toString("latin1"), tags, expires, origin };
  }

  /** For a flush there are no keys. */
  #takePush(keys: Buffer[] | null): void {
    const { server, entries } = this.#fields;
    if (!Array.isArray(keys)) return this.#dropEntries();
    for (const key of keys) entries.dropKey(server.withoutPrefix(key));
  }

  /** Reads that are sent later can be kept. */
  #dropEntries(): void {
    const old = this.#origin;
    this.#origin = { servedUntil: old.servedUntil };
    this.#fields.entries.dropOrigin(old);
  }
}

/** Gives a value from a reply that lists names and values in turn. */
function field(reply: unknown, name: string): string | undefined {
  const words = (reply as Argument[]).map(String);
  return words[words.indexOf(name) + 1];
}

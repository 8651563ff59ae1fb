/** The module's commands on the application's client: keys get their prefix, replies their types. */

import type { Adapter, Argument } from "./adapter.js";
import { UnsupportedServerError } from "./errors.js";
import type { Tag } from "./options.js";

/** A reply of CG.READ or CG.GET. */
export interface Answer {
  status: "hit" | "stale" | "null" | "ask" | "load" | "refresh" | "busy" | "failed" | "reject";
  value: Buffer | null;
  /** A token, a reason or milliseconds. */
  detail: string;
  /** With META: milliseconds, or -1 for no end. */
  freshMs: number;
  tags: readonly Tag[];
}

type Reply = [Buffer, Buffer | null, Buffer | null, number?, Buffer[]?];

export function toAnswer(reply: unknown): Answer {
  if (!Array.isArray(reply)) return valueAnswer(reply as Buffer);
  const [status, value, detail, fresh = 0, tags = []] = reply as Reply;
  return {
    status: status.toString() as Answer["status"],
    value,
    detail: detail?.toString() ?? "",
    freshMs: Number(fresh),
    tags: tags.map((tag) => tag.toString("latin1") as Tag),
  };
}

export function valueAnswer(value: Buffer | null, tags: readonly Tag[] = []): Answer {
  return { status: value ? "hit" : "null", value, detail: "", freshMs: 0, tags };
}

export function hasToken(answer: Answer): boolean {
  return answer.status === "load" || answer.status === "refresh";
}

/** A token has 32 digits, and 8 more for each MAXLOADS ceiling that its load is under. */
export function ceilings(token: string | undefined): number {
  return token ? Math.max(0, token.length - 32) / 8 : 0;
}

export function tagArguments(tags: Iterable<Tag>): Argument[] {
  const all = [...new Set(tags)].map((tag) => Buffer.from(tag, "latin1"));
  return all.length > 0 ? ["TAGS", ...all] : [];
}

export class Server {
  readonly adapter: Adapter;
  readonly #prefix: Argument;

  constructor(adapter: Adapter, keyPrefix: string) {
    if (keyPrefix && adapter.keyPrefix.length > 0) {
      throw new RangeError("keyPrefix is for a client that has none, and this client has one");
    }
    this.adapter = adapter;
    this.#prefix = keyPrefix || adapter.keyPrefix;
  }

  fullKey(key: string): Argument {
    const prefix = this.#prefix;
    return typeof prefix === "string" ? prefix + key : Buffer.concat([prefix, Buffer.from(key)]);
  }

  withoutPrefix(fullKey: Buffer): string {
    return fullKey.toString("utf8", Buffer.byteLength(this.#prefix));
  }

  primary(key: string): string {
    return this.adapter.primary(this.fullKey(key));
  }

  async send(name: string, key: string, args: Argument[] = [], givenUp?: AbortSignal) {
    try {
      return await this.adapter.send([name, this.fullKey(key), ...args], false, givenUp);
    } catch (error) {
      throw this.explain(error);
    }
  }

  /** It does not use `send`, which would cost each hit another promise. */
  async read(key: string, args: Argument[], replicaWillDo: boolean): Promise<Answer> {
    try {
      return toAnswer(
        await this.adapter.send(["CG.READ", this.fullKey(key), ...args], replicaWillDo),
      );
    } catch (error) {
      throw this.explain(error);
    }
  }

  async get(key: string, args: Argument[]): Promise<Answer> {
    // BOUND frees the lease if the connection drops, so a resent CG.GET is granted it again.
    const bound = this.adapter.closesSpareConnections ? [] : ["BOUND"];
    return toAnswer(await this.send("CG.GET", key, [...bound, ...args]));
  }

  explain(error: unknown): unknown {
    return this.#replied(error, /^ERR unknown (command|option .AGE)/)
      ? new UnsupportedServerError(undefined, { cause: error })
      : error;
  }

  /** The server cannot be reached, or says that it cannot serve. */
  isDown(error: unknown): boolean {
    if (error instanceof UnsupportedServerError) return false;
    return (
      !this.adapter.isReply(error) ||
      this.#replied(error, /^(LOADING|CLUSTERDOWN|MASTERDOWN|BUSY)\b/)
    );
  }

  isMoved(error: unknown): boolean {
    return this.#replied(error, /^MOVED\b/);
  }

  isReadOnly(error: unknown): boolean {
    return this.#replied(error, /^READONLY\b/);
  }

  refusesWrites(error: unknown): boolean {
    return this.#replied(error, /^(READONLY|MISCONF|NOREPLICAS)\b/);
  }

  /** The same command may work later, or on another node. */
  isTemporary(error: unknown): boolean {
    return (
      this.isDown(error) ||
      this.refusesWrites(error) ||
      this.#replied(error, /^(TRYAGAIN|MOVED|ASK|UNBLOCKED|OOM)\b/)
    );
  }

  #replied(error: unknown, pattern: RegExp): boolean {
    return this.adapter.isReply(error) && pattern.test((error as Error).message);
  }
}

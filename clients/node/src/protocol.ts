/** The module's commands and replies. Keys get their prefix here, and errors their meaning. */

import type { Adapter, Argument, Command, SendOptions } from "./adapters/adapter.js";
import { UnsupportedServerError } from "./errors.js";
import type { Tag } from "./options.js";

/** A reply of CG.READ or CG.GET. */
export interface Answer {
  key: string;
  status:
    | ("hit" | "stale" | "null" | "ask" | "load" | "refresh")
    | ("busy" | "queued" | "failed" | "reject");
  value: Buffer | null;
  /** A token, a reason or milliseconds. */
  detail: string;
  /** With META or INBOX: milliseconds, or -1 for no end. */
  freshMs: number;
  tags: readonly Tag[];
  /** With INBOX, if somebody polls it on the node that answered. */
  epoch?: number;
  /** Its token took a place of its own under a ceiling. */
  placed?: boolean;
  /** The number that CG.GET gave as REQUEST. */
  request?: number;
}

/** An answer with a token. */
export type Lease = Answer & { request: number };

/** A reply of CG.POLL. */
export interface News {
  epoch: number;
  answers: [requests: number[], reply: unknown][];
  changed: Buffer[];
  running: number[];
}

// A client may be set to give integers as text.
type Integer = number | string;
type Reply = [
  Buffer,
  Buffer | null,
  Buffer | null,
  Integer?,
  Buffer[]?,
  (Integer | null)?,
  Integer?,
];

const NO_TAGS: readonly Tag[] = [];

export function toAnswer(key: string, reply: unknown, request?: number): Answer {
  if (!Array.isArray(reply)) {
    return { key, status: "hit", value: reply as Buffer, detail: "", freshMs: 0, tags: NO_TAGS };
  }
  const [status, value, detail, fresh = 0, tags, epoch, placed] = reply as Reply;
  return {
    key,
    status: status.toString() as Answer["status"],
    value,
    detail: detail?.toString() ?? "",
    freshMs: Number(fresh),
    tags: tags?.map((tag) => tag.toString("latin1") as Tag) ?? NO_TAGS,
    epoch: toEpoch(epoch),
    placed: Number(placed) === 1,
    request,
  };
}

/** A fill's reply, with or without KEEP. */
export function toFilled(reply: unknown) {
  const [stored, fresh = 0, epoch] = [reply].flat() as [Integer, Integer?, (Integer | null)?];
  return { isStored: Number(stored) === 1, freshMs: Number(fresh), epoch: toEpoch(epoch) };
}

export function toNews(reply: unknown): News {
  const [epoch, answers, changed, running] = reply as [
    Integer,
    News["answers"],
    Buffer[],
    Integer[],
  ];
  return {
    epoch: Number(epoch),
    answers: answers.map(([requests, answer]) => [requests.map(Number), answer]),
    changed,
    running: running.map(Number),
  };
}

function toEpoch(epoch: Integer | null | undefined): number | undefined {
  return epoch === null || epoch === undefined ? undefined : Number(epoch);
}

export function isLease(answer: { status: string }): answer is Lease {
  return answer.status === "load" || answer.status === "refresh";
}

export function gateArguments(caller?: string, signature?: string): string[] {
  const args = caller ? ["CALLER", caller] : [];
  if (signature) args.push("SIG", signature);
  return args;
}

export function tagArguments(tags: readonly Tag[]): Argument[] {
  if (tags.length === 0) return [];
  return ["TAGS", ...[...new Set(tags)].map((tag) => Buffer.from(tag, "latin1"))];
}

/** The AGE of a write that is sent, or whose token has come, by `now`. */
export function ageArguments(viewBegan: number | undefined, now: number): string[] {
  if (viewBegan === undefined) return [];
  const microseconds = Math.max(1, Math.ceil((now - viewBegan) * 1000));
  return ["AGE", (microseconds / 1000).toFixed(3)];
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

  /** Sends a command whose first argument is its key. An error needs `explain` to be shown. */
  send(
    name: string,
    key: string,
    args: readonly Argument[],
    options?: SendOptions,
  ): Promise<unknown> {
    const fullKey = this.fullKey(key);
    const command: Command = [name, fullKey, ...args];
    return this.adapter.send(fullKey, command, options);
  }

  explain(error: unknown): unknown {
    return this.#replied(error, /^ERR unknown (command|option .(AGE|INBOX))/)
      ? new UnsupportedServerError(undefined, { cause: error })
      : error;
  }

  /** The server cannot be reached, or says that it cannot serve. */
  isDown(error: unknown): boolean {
    const says = /^(LOADING|CLUSTERDOWN|MASTERDOWN|BUSY)\b/;
    return !this.adapter.isReply(error) || this.#replied(error, says);
  }

  refusesWrites(error: unknown): boolean {
    return this.#replied(error, /^(READONLY|MISCONF|NOREPLICAS)\b/);
  }

  /** The same command may work later, or on another node. */
  isTemporary(error: unknown): boolean {
    const says = /^(TRYAGAIN|MOVED|ASK|UNBLOCKED|OOM|ERR max number of clients)\b/;
    return this.isDown(error) || this.refusesWrites(error) || this.#replied(error, says);
  }

  /** Neither client has a type for each of the server's error codes. */
  #replied(error: unknown, pattern: RegExp): boolean {
    return this.adapter.isReply(error) && pattern.test((error as Error).message);
  }
}

/** The commands that the guard sends, on a Map, as a server with no policies would answer them. */

import type { Adapter, Argument, Connection } from "./adapter.js";
import { ignore, waitAtMost } from "./async.js";

const TTL_MS = 300_000;
const NULL_TTL_MS = 30_000;
const LEASE_MS = 5000;
const BUSY_PAUSE_MS = "10";

interface Entry {
  value: Buffer | null;
  tags: string[];
  expires: number;
}

/** A load under way. */
interface Flight {
  token: string;
  leaseEnd: number;
  invalidatedTags: Set<string>;
}

/** Splits what follows a command's fixed arguments. */
function parse(args: Argument[]) {
  const words = args.map((arg) => Buffer.from(arg).toString("latin1"));
  const options = new Map<string, string>();
  for (let word = words.shift(); word && word !== "TAGS"; word = words.shift()) {
    const isFlag = ["META", "BOUND", "REFRESH", "SOFT"].includes(word);
    options.set(word, isFlag ? "" : (words.shift() ?? ""));
  }
  return { options, tags: words };
}

export class MemoryAdapter implements Adapter {
  readonly keyPrefix = "";
  readonly #entries = new Map<string, Entry>();
  readonly #flights = new Map<string, Flight>();
  /** Makes each waiter look at its key again. */
  readonly #wakers = new Set<() => void>();
  #tokens = 0;

  send(command: readonly [string, ...Argument[]]): Promise<unknown> {
    return Promise.resolve(this.#execute(command));
  }

  primary(): string {
    return "memory";
  }

  connect(): Connection {
    const closed = new AbortController();
    return {
      send: (command) => Promise.resolve(this.#execute(command, closed.signal)),
      setIdle: ignore,
      close: () => {
        closed.abort();
        this.#wakers.forEach((wake) => wake());
      },
    };
  }

  isReply(): boolean {
    return false;
  }

  #execute([name, ...args]: readonly [string, ...Argument[]], closed?: AbortSignal): unknown {
    if (name === "CG.INVALIDATE") return this.#invalidate(parse(args).tags);
    const key = String(args.shift());
    if (name === "CG.READ") return this.#lookUp(key) ?? ["ask", null, null];
    if (name === "CG.GET") return this.#get(key, parse(args).options, closed);
    if (name === "EXISTS") return Number(this.#entries.has(key));
    if (name === "CG.DEL" || name === "CG.ADMIT") {
      this.#entries.delete(key);
      return this.#endFlight(key);
    }

    const isSet = name === "CG.SET" || name === "CG.SETNULL";
    const flight = this.#flights.get(key);
    if (!isSet && flight?.token !== args.shift()) return 0;
    if (name === "CG.RENEW" && flight) {
      flight.leaseEnd = Math.max(flight.leaseEnd, Date.now() + Number(args[0]));
      return 1;
    }
    this.#endFlight(key);
    if (name === "CG.FAIL" || name === "CG.RELEASE") return 1;

    const value = name.endsWith("NULL") ? null : Buffer.from(args.shift() ?? "");
    const { options, tags } = parse(args);
    if (!isSet && tags.some((tag) => flight?.invalidatedTags.has(tag))) return 0;
    const ttlMs = Number(options.get("PX") ?? (value ? TTL_MS : NULL_TTL_MS));
    this.#entries.set(key, { value, tags, expires: Date.now() + ttlMs });
    return 1;
  }

  #lookUp(key: string): unknown[] | undefined {
    const entry = this.#entries.get(key);
    const freshMs = (entry?.expires ?? 0) - Date.now();
    if (!entry || freshMs <= 0) return void this.#entries.delete(key);
    const tags = entry.tags.map((tag) => Buffer.from(tag, "latin1"));
    const value = entry.value && Buffer.from(entry.value);
    return [value ? "hit" : "null", value, null, freshMs, tags];
  }

  async #get(key: string, options: Map<string, string>, closed?: AbortSignal): Promise<unknown> {
    const waitEnd = Date.now() + Number(options.get("WAIT") ?? 0);
    while (!closed?.aborted) {
      const found = this.#lookUp(key);
      const flight = this.#flights.get(key);
      const leaseMs = (flight?.leaseEnd ?? 0) - Date.now();
      if (found && (leaseMs > 0 || !found[1] || !options.has("REFRESH"))) return found;
      if (leaseMs <= 0) {
        const token = String(++this.#tokens);
        this.#flights.set(key, {
          token,
          leaseEnd: Date.now() + LEASE_MS,
          invalidatedTags: new Set(),
        });
        return found ? ["refresh", found[1], token] : ["load", null, token];
      }
      if (Date.now() >= waitEnd) break;
      let wake = ignore;
      const woken = new Promise<void>((resolve) => this.#wakers.add((wake = resolve)));
      await waitAtMost(Math.min(leaseMs, waitEnd - Date.now()), woken);
      this.#wakers.delete(wake);
    }
    return ["busy", null, BUSY_PAUSE_MS];
  }

  #invalidate(tags: string[]): void {
    for (const [key, entry] of this.#entries) {
      if (entry.tags.some((tag) => tags.includes(tag))) this.#entries.delete(key);
    }
    for (const flight of this.#flights.values()) {
      for (const tag of tags) flight.invalidatedTags.add(tag);
    }
  }

  #endFlight(key: string): void {
    this.#flights.delete(key);
    this.#wakers.forEach((wake) => wake());
  }
}

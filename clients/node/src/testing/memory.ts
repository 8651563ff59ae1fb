/** The commands that the guard sends, on a Map, as a server with no policies would answer them. */

import type { Adapter, Argument, Command } from "../adapters/adapter.js";
import { waitAtMost } from "../async.js";

const TTL_MS = 300_000;
const NULL_TTL_MS = 30_000;
const BUSY_PAUSE_MS = "10";

interface Entry {
  value: Buffer | null;
  tags: string[];
  expires: number;
}

/** A load under way. */
interface Flight {
  /** The number of its request. */
  token: string;
  began: number;
  invalidatedTags: Set<string>;
}

/** Splits what follows a command's fixed arguments. */
function parse(args: Argument[]) {
  const words = args.map((arg) => Buffer.from(arg).toString("latin1"));
  const options = new Map<string, string>();
  for (let word = words.shift(); word && word !== "TAGS"; word = words.shift()) {
    const isFlag = ["META", "REFRESH", "SOFT"].includes(word);
    options.set(word, isFlag ? "" : (words.shift() ?? ""));
  }
  return { options, tags: words };
}

export class MemoryAdapter implements Adapter {
  readonly keyPrefix = "";
  readonly isCluster = false;
  readonly mayUseReplicas = false;
  readonly #leaseMs: number;
  readonly #entries = new Map<string, Entry>();
  readonly #flights = new Map<string, Flight[]>();
  /** Until when every reader of a key gets a lease. */
  readonly #passing = new Map<string, number>();
  /** When each key and each tag was last written or invalidated, for AGE. */
  readonly #changed = { keys: new Map<string, number>(), tags: new Map<string, number>() };
  /** By request. Each makes its reader look at the key again. There is no inbox: CG.GET blocks. */
  readonly #waiters = new Map<string, () => void>();

  constructor(maxLoadMs: number) {
    this.#leaseMs = maxLoadMs;
  }

  send(_: Argument, command: Command): Promise<unknown> {
    return Promise.resolve(this.#execute(command));
  }

  primary(): string {
    return "memory";
  }

  usesPrimary(): boolean {
    return false;
  }

  isReply(): boolean {
    return false;
  }

  #execute([name, ...args]: Command): unknown {
    if (name === "CG.INVALIDATE") return this.#invalidate(parse(args).tags);
    const key = String(args.shift());
    if (name === "CG.READ") return this.#lookUp(key) ?? ["ask", null, null];
    if (name === "CG.GET") return this.#get(key, parse(args).options);
    if (name === "CG.DEL" || name === "CG.ADMIT") return this.#write(key);

    if (name === "CG.SET" || name === "CG.SETNULL") {
      return this.#write(key, this.#toEntry(name, key, args, performance.now()));
    }

    const token = String(name === "CG.CANCEL" ? args[1] : args.shift());
    this.#waiters.get(token)?.();
    this.#waiters.delete(token);
    const flights = this.#flights.get(key) ?? [];
    const flight = flights.find((each) => each.token === token);
    if (!flight) return 0;
    if (name === "CG.PASS") this.#passing.set(key, Date.now() + NULL_TTL_MS);
    this.#keepFlights(
      key,
      flights.filter((each) => each !== flight),
    );
    if (!name.startsWith("CG.FILL")) return 1;

    const entry = this.#toEntry(name, key, args, flight.began);
    if (!entry || entry.tags.some((tag) => flight.invalidatedTags.has(tag))) return 0;
    this.#store(key, entry);
    return 1;
  }

  /** Gives nothing if the key or a tag has changed within the AGE before `since`. */
  #toEntry(name: string, key: string, args: Argument[], since: number): Entry | undefined {
    const value = name.endsWith("NULL") ? null : Buffer.from(args.shift() ?? "");
    const { options, tags } = parse(args);
    const viewBegan = options.has("AGE") ? since - Number(options.get("AGE")) : Infinity;
    const changes = [
      this.#changed.keys.get(key),
      ...tags.map((tag) => this.#changed.tags.get(tag)),
    ];
    if (changes.some((at) => at !== undefined && at > viewBegan)) return undefined;
    const ttlMs = Number(options.get("PX") ?? (value ? TTL_MS : NULL_TTL_MS));
    return { value, tags, expires: Date.now() + ttlMs };
  }

  #write(key: string, entry?: Entry): void {
    this.#changed.keys.set(key, performance.now());
    this.#store(key, entry);
  }

  #store(key: string, entry: Entry | undefined): void {
    if (entry) this.#entries.set(key, entry);
    else this.#entries.delete(key);
    this.#passing.delete(key);
    this.#keepFlights(key, []);
  }

  #lookUp(key: string): unknown[] | undefined {
    const entry = this.#entries.get(key);
    const freshMs = (entry?.expires ?? 0) - Date.now();
    if (!entry || freshMs <= 0) return void this.#entries.delete(key);
    const tags = entry.tags.map((tag) => Buffer.from(tag, "latin1"));
    const value = entry.value && Buffer.from(entry.value);
    return [value ? "hit" : "null", value, null, freshMs, tags];
  }

  async #get(key: string, options: Map<string, string>): Promise<unknown> {
    const token = options.get("REQUEST") ?? "";
    const waitEnd = performance.now() + Number(options.get("WAIT") ?? 0);
    do {
      const [found, now] = [this.#lookUp(key), performance.now()];
      const flights = this.#flights.get(key) ?? [];
      const isPassing = Date.now() < (this.#passing.get(key) ?? 0);
      const leaseMs = isPassing ? 0 : (flights.at(-1)?.began ?? -Infinity) + this.#leaseMs - now;
      if (found && (leaseMs > 0 || !found[1] || !options.has("REFRESH"))) return found;
      if (leaseMs <= 0) {
        const flight = { token, began: now, invalidatedTags: new Set<string>() };
        this.#flights.set(key, isPassing ? [...flights, flight] : [flight]);
        return found ? ["refresh", found[1], token] : ["load", null, token];
      }
      if (now >= waitEnd) break;
      const woken = new Promise<void>((resolve) => this.#waiters.set(token, resolve));
      await waitAtMost(Math.min(leaseMs, waitEnd - now), woken);
      // CG.CANCEL has removed a reader that has gone.
    } while (this.#waiters.delete(token));
    return ["busy", null, BUSY_PAUSE_MS];
  }

  #invalidate(tags: string[]): void {
    for (const [key, entry] of this.#entries) {
      if (entry.tags.some((tag) => tags.includes(tag))) this.#entries.delete(key);
    }
    for (const tag of tags) this.#changed.tags.set(tag, performance.now());
    for (const flight of [...this.#flights.values()].flat()) {
      for (const tag of tags) flight.invalidatedTags.add(tag);
    }
  }

  #keepFlights(key: string, flights: Flight[]): void {
    if (flights.length > 0) this.#flights.set(key, flights);
    else this.#flights.delete(key);
    this.#waiters.forEach((wake) => wake());
  }
}

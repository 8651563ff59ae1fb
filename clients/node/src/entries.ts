/** What the local level holds, by the key without its prefix. */

import { LRUCache } from "lru-cache";
import type { Tag } from "./options.js";

// About what an entry, and each of its tags, takes in memory beside its own bytes.
const ENTRY_COST = 224;
const TAG_COST = 160;

/** Stands for what one node has answered since its entries were last dropped. */
export interface Origin {
  /** A time of `performance.now()`, which each heartbeat moves on. */
  servedUntil: number;
}

export interface Entry {
  /** A character for each byte. A Buffer would hold on to the whole block that it was cut from. */
  readonly value: string | null;
  readonly tags: readonly Tag[];
  readonly expires: number;
  readonly origin: Origin;
}

/** A read in flight, and the drops that have overtaken it. */
export interface PendingRead {
  readonly key: string;
  keyDropped: boolean;
  readonly tagDrops: number;
}

export class Entries {
  readonly #cache: LRUCache<string, Entry>;
  readonly #keysByTag = new Map<Tag, Set<string>>();
  readonly #reading = new Map<string, Set<PendingRead>>();
  #tagDrops = 0;

  constructor(maxBytes: number) {
    this.#cache = new LRUCache({
      maxSize: maxBytes,
      sizeCalculation: ({ value, tags }, key) =>
        tags.reduce(
          (size, tag) => size + TAG_COST + tag.length,
          ENTRY_COST + Buffer.byteLength(key) + (value?.length ?? 0),
        ),
      dispose: ({ tags }, key) => tags.forEach((tag) => removeFrom(this.#keysByTag, tag, key)),
    });
  }

  get bytes(): number {
    return this.#cache.calculatedSize;
  }

  /** Gives only an entry that may be served now. */
  get(key: string): Entry | undefined {
    const entry = this.#cache.get(key);
    if (!entry) return undefined;
    const now = performance.now();
    if (now < entry.expires && now < entry.origin.servedUntil) return entry;
    this.#cache.delete(key);
    return undefined;
  }

  /** It comes before the command is sent, and `endRead` must follow. */
  beginRead(key: string): PendingRead {
    const read = { key, keyDropped: false, tagDrops: this.#tagDrops };
    addTo(this.#reading, key, read);
    return read;
  }

  /** Keeps the entry, unless it may be older than a drop. */
  endRead(read: PendingRead, entry: Entry | undefined): void {
    const { key } = read;
    removeFrom(this.#reading, key, read);
    if (!entry?.origin.servedUntil || read.keyDropped) return;
    if (entry.tags.length > 0 && read.tagDrops !== this.#tagDrops) return;
    // The cache refuses an entry that is larger than all of it.
    if (!this.#cache.set(key, entry).has(key)) return;
    for (const tag of entry.tags) addTo(this.#keysByTag, tag, key);
  }

  dropKey(key: string): void {
    this.#reading.get(key)?.forEach((read) => (read.keyDropped = true));
    this.#cache.delete(key);
  }

  dropTags(tags: readonly Tag[]): void {
    this.#tagDrops++;
    for (const tag of tags) this.#keysByTag.get(tag)?.forEach((key) => this.#cache.delete(key));
  }

  dropOrigin(origin: Origin): void {
    if (origin.servedUntil === 0) return;
    origin.servedUntil = 0;
    const keys: string[] = [];
    this.#cache.forEach((entry, key) => entry.origin === origin && keys.push(key));
    for (const key of keys) this.#cache.delete(key);
  }
}

function addTo<K, V>(sets: Map<K, Set<V>>, key: K, member: V): void {
  sets.set(key, (sets.get(key) ?? new Set<V>()).add(member));
}

function removeFrom<K, V>(sets: Map<K, Set<V>>, key: K, member: V): void {
  const set = sets.get(key);
  if (set?.delete(member) && set.size === 0) sets.delete(key);
}

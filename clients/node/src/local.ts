/** The local level: copies that this process may serve, by the key without its prefix. */

import { LRUCache } from "lru-cache";
import type { Epoch, Inbox } from "./inbox.js";
import type { Settings, Tag } from "./options.js";
import type { Answer } from "./protocol.js";

// About what a copy, and each of its tags, takes in memory beside its own bytes.
const COPY_COST = 224;
const TAG_COST = 160;
// Half of a pair has no UTF-8, so the server's name for such a key is another string.
const LONE_SURROGATE = /\p{Surrogate}/u;

interface Copy {
  /** A character for each byte. A Buffer would hold on to the whole block that it was cut from. */
  readonly value: string | null;
  readonly tags: readonly Tag[];
  readonly expires: number;
  readonly epoch: Epoch;
}

/** A reply of a read, or what a fill has stored. */
type Keepable = Pick<Answer, "value" | "tags" | "freshMs" | "epoch">;

export class Local {
  /** What a command adds so that its reply may be kept. */
  readonly keep: readonly string[];
  readonly #inbox: Inbox;
  readonly #copies: LRUCache<string, Copy>;
  readonly #keysByTag = new Map<Tag, Set<string>>();
  /** The replies that are on their way, and that no change of their key has overtaken. */
  readonly #expected = new Map<string, Set<object>>();
  #tagDrops = 0;

  constructor(inbox: Inbox, { localBytes, localTtlMs }: Settings) {
    this.#inbox = inbox;
    this.keep = ["INBOX", inbox.name, "KEEP", String(localTtlMs)];
    this.#copies = new LRUCache({
      maxSize: localBytes,
      sizeCalculation: ({ value, tags }, key) =>
        tags.reduce(
          (size, tag) => size + TAG_COST + tag.length,
          COPY_COST + Buffer.byteLength(key) + (value?.length ?? 0),
        ),
      dispose: ({ tags }, key) => tags.forEach((tag) => removeFrom(this.#keysByTag, tag, key)),
    });
  }

  get bytes(): number {
    return this.#copies.calculatedSize;
  }

  /** Gives the reader's own bytes, null for an absent row, or nothing. */
  get(key: string): Buffer | null | undefined {
    const copy = this.#copies.get(key);
    if (!copy) return undefined;
    const now = performance.now();
    if (now >= copy.expires || now >= copy.epoch.trustedUntil) return undefined;
    return copy.value === null ? null : Buffer.from(copy.value, "latin1");
  }

  /** Sends a command that has `keep`, and keeps its reply unless that may be older than a drop. */
  async keeping<T extends Keepable>(key: string, send: () => Promise<T>): Promise<T> {
    const note = { sent: performance.now(), tagDrops: this.#tagDrops };
    addTo(this.#expected, key, note);
    try {
      const reply = await send();
      const { value, tags, freshMs } = reply;
      const epoch = this.#inbox.epochOf(key, reply.epoch);
      if (!epoch || freshMs <= 0 || !this.#expected.get(key)?.has(note)) return reply;
      if (LONE_SURROGATE.test(key) || (tags.length > 0 && note.tagDrops !== this.#tagDrops)) {
        return reply;
      }
      const text = value && value.toString("latin1");
      // The cache refuses a copy that is larger than all of it.
      this.#copies.set(key, { value: text, tags, expires: note.sent + freshMs, epoch });
      for (const tag of tags) if (this.#copies.has(key)) addTo(this.#keysByTag, tag, key);
      return reply;
    } finally {
      removeFrom(this.#expected, key, note);
    }
  }

  dropKey(key: string): void {
    this.#expected.delete(key);
    this.#copies.delete(key);
  }

  dropTags(tags: readonly Tag[]): void {
    if (tags.length > 0) this.#tagDrops++;
    for (const tag of tags) this.#keysByTag.get(tag)?.forEach((key) => this.#copies.delete(key));
  }

  dropEpoch(epoch: Epoch): void {
    const keys: string[] = [];
    this.#copies.forEach((copy, key) => copy.epoch === epoch && keys.push(key));
    for (const key of keys) this.#copies.delete(key);
  }

  dropAll(): void {
    this.#expected.clear();
    this.#copies.clear();
  }
}

function addTo<K, V>(sets: Map<K, Set<V>>, key: K, member: V): void {
  sets.set(key, (sets.get(key) ?? new Set<V>()).add(member));
}

function removeFrom<K, V>(sets: Map<K, Set<V>>, key: K, member: V): void {
  const set = sets.get(key);
  if (set?.delete(member) && set.size === 0) sets.delete(key);
}

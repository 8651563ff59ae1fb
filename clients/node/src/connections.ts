/** The guard's own connections, for the commands that block. */

import type { Argument, Connection } from "./adapter.js";
import { after, orAbort, Semaphore } from "./async.js";
import { closedError } from "./errors.js";
import type { Server } from "./server.js";

// Short of the minutes after which firewalls drop a quiet connection and tell neither end.
const IDLE_MS = 30_000;

export interface Borrowed {
  /** It has been idle, so the server may have closed it. */
  readonly reused: boolean;
  /** An error or an abort closes the connection. */
  send(command: readonly [string, ...Argument[]], signal: AbortSignal): Promise<unknown>;
  /** Stops counting toward the limit, and stays open. */
  leaveSet(): void;
  giveBack(): void;
  close(): void;
}

interface Primary {
  permits: Semaphore;
  idle: Map<Connection, NodeJS.Timeout>;
}

/** Lends at most `limit` connections to each primary, in the order asked. */
export class Connections {
  readonly #server: Server;
  readonly #limit: number;
  readonly #primaries = new Map<string, Primary>();
  readonly #counted = new Set<Borrowed>();
  #closed = false;

  constructor(server: Server, limit: number) {
    this.#server = server;
    this.#limit = limit;
  }

  hasFree(key: string): boolean {
    return !this.#primary(key).permits.isFull;
  }

  async borrow(key: string, signal: AbortSignal): Promise<Borrowed> {
    const primary = this.#primary(key);
    await primary.permits.acquire(signal);
    try {
      if (this.#closed) throw closedError();
      if (primary === this.#primary(key)) return this.#lend(primary, key);
    } catch (error) {
      primary.permits.release();
      throw error;
    }
    // The key has moved meanwhile.
    primary.permits.release();
    return this.borrow(key, signal);
  }

  /** A connection that holds a lease is closed when it is given back. */
  close(): void {
    this.#closed = true;
    for (const primary of this.#primaries.values()) closeIdle(primary);
    for (const borrowed of this.#counted) borrowed.close();
  }

  #primary(key: string): Primary {
    const name = this.#server.primary(key);
    let primary = this.#primaries.get(name);
    if (!primary) {
      primary = { permits: new Semaphore(this.#limit), idle: new Map() };
      this.#primaries.set(name, primary);
    }
    return primary;
  }

  #lend(primary: Primary, key: string): Borrowed {
    const [idle] = primary.idle.keys();
    const connection = idle ?? this.#server.adapter.connect(this.#server.fullKey(key));
    if (idle) {
      clearTimeout(primary.idle.get(idle));
      primary.idle.delete(idle);
      idle.setIdle(false);
    }

    let returned = false;
    const end = (keep: boolean) => {
      if (returned) return;
      returned = true;
      if (keep && !this.#closed && primary.idle.size < this.#limit) keepIdle(primary, connection);
      else connection.close();
      borrowed.leaveSet();
    };
    const borrowed: Borrowed = {
      reused: idle !== undefined,
      send: async (command, signal) => {
        try {
          return await orAbort(connection.send(command), signal);
        } catch (error) {
          // Whatever broke this one has probably broken the others.
          if (!signal.aborted) closeIdle(primary);
          end(false);
          throw this.#server.explain(error);
        }
      },
      leaveSet: () => {
        if (this.#counted.delete(borrowed)) primary.permits.release();
      },
      giveBack: () => end(true),
      close: () => end(false),
    };
    this.#counted.add(borrowed);
    return borrowed;
  }
}

function keepIdle(primary: Primary, connection: Connection): void {
  connection.setIdle(true);
  const timer = after(IDLE_MS, () => {
    primary.idle.delete(connection);
    connection.close();
  });
  primary.idle.set(connection, timer.unref());
}

function closeIdle(primary: Primary): void {
  for (const [connection, timer] of primary.idle) {
    clearTimeout(timer);
    connection.close();
  }
  primary.idle.clear();
}

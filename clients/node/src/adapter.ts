export type Argument = string | Buffer;
/** A command's name, its key with the prefix, and the rest. */
export type KeyedCommand = readonly [name: string, key: Argument, ...rest: Argument[]];

/** All that the guard needs of a client library. Strings in replies are Buffers. */
export interface Adapter {
  readonly keyPrefix: Argument;
  /** Whether the client closes healthy connections within seconds, which ends a BOUND lease. */
  readonly closesSpareConnections?: boolean;
  /** Whether a command for which a replica will do may go to one. */
  readonly mayUseReplicas?: boolean;
  /**
   * Sends on the application's client, to the key's primary unless a replica will do. Once `givenUp`
   * is aborted, the client no longer writes the command.
   */
  send(command: KeyedCommand, replicaWillDo: boolean, givenUp?: AbortSignal): Promise<unknown>;
  /** Names the key's primary as the client last knew it. */
  primary(key: Argument): string;
  /** Opens a connection to that primary. It never reconnects, resends or times out. */
  connect(key: Argument): Connection;
  /**
   * Opens such a connection in RESP2, for the local level. It does not keep the process alive, and
   * `onEnd` hears when it has broken. Without this method there is no local level.
   */
  connectForTracking?(key: Argument, onEnd: (error?: unknown) => void): TrackingConnection;
  /** Whether a server sent this error. */
  isReply(error: unknown): boolean;
}

export interface Connection {
  send(command: readonly [string, ...Argument[]]): Promise<unknown>;
  /** An idle connection does not keep the process alive. */
  setIdle(idle: boolean): void;
  close(): void;
}

export interface TrackingConnection extends Omit<Connection, "setIdle"> {
  /** The message of an invalidation is its keys, or null for a flush. */
  subscribe(channel: string, listener: (message: Buffer[] | null) => void): Promise<unknown>;
}

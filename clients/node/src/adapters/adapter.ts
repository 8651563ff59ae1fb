export type Argument = string | Buffer;
export type Command = readonly [name: string, ...rest: Argument[]];

export interface SendOptions {
  /** The command only reads, and may go to a replica if the client prefers them. */
  replicaWillDo?: boolean;
  /** Once it has aborted, the client no longer writes the command. */
  givenUp?: AbortSignal;
}

/** All that the guard needs of a client library. Strings in replies are Buffers. */
export interface Adapter {
  readonly keyPrefix: Argument;
  readonly isCluster: boolean;
  readonly mayUseReplicas: boolean;
  /** Sends on the application's client, to the node that has the key. */
  send(key: Argument, command: Command, options?: SendOptions): Promise<unknown>;
  /** Names the key's primary as the client last knew it. */
  primary(key: Argument): string;
  /** False once the client has been closed, or has left that node for another. */
  usesPrimary(primary: string): boolean;
  /** Opens a connection with the client's settings. A guard with no Redis has none. */
  connect?(primary: string): Connection;
  /** Tells when the client changes its database, until the function that it returns is called. */
  onSelect?(listener: () => void): () => void;
  /** Whether a server sent this error. */
  isReply(error: unknown): boolean;
}

/** It never reconnects, resends or times out, and does not keep the process alive. */
export interface Connection {
  send(command: Command): Promise<unknown>;
  close(): void;
}

// Package cacheguard reads through the cacheguard Redis module with go-redis.
//
// A [Guard] turns a cache miss into one database query, however many goroutines and processes
// want the key. It caches absent rows, refreshes stale values in the background, keeps to the
// server's ceiling on queries, and never stores a value that was invalidated while it loaded.
//
// [Cached] wraps a function, a [Cache] reads typed values by key, and the guard itself reads bytes.
// A loader returns [ErrNotFound] if there is no such row.
//
// # Contexts
//
// A call ends at its context's deadline, or after [Options.Timeout] if that has none. A loader's
// context has the reader's values, and is cancelled if the reader is. It does not have the reader's
// deadline: a slow load goes on and fills the key, so give the query a timeout of its own.
//
// Pass the loader's context to the reads that it makes. They then share its place under the
// ceiling, and their tags become its own.
package cacheguard

// Package cacheguard reads through the cacheguard Redis module with go-redis.
//
// A [Guard] turns a cache miss into one database query, however many goroutines and processes
// want the key. It caches absent rows, lets one reader refresh a stale value, keeps to the
// server's ceiling on queries, and never stores a value that was invalidated while it loaded.
//
// [Cached] wraps a function, a [Cache] reads typed values by key, and the guard itself reads bytes.
// A loader returns [ErrNotFound] if there is no such row.
//
// # Contexts
//
// A loader runs in its caller's goroutine, with its caller's context: the values, the deadline and
// the cancellation. A call waits for Redis and for other readers until that deadline, or for
// [Options.Timeout] if there is none.
//
// Pass the loader's context to the reads that it makes. They then share its place under the
// ceiling, and their tags become its own.
package cacheguard

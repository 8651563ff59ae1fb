package cacheguard

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"cacheguard/internal/protocol"
)

var (
	// ErrNotFound says that there is no such row. Loaders return it, and so do reads.
	// For [errors.Is] it is also [sql.ErrNoRows], and a driver's error that wraps that.
	ErrNotFound error = notFound{}
	// ErrDeadline says that the deadline passed first. It wraps [context.DeadlineExceeded].
	ErrDeadline = fmt.Errorf("cacheguard: the cache gave no answer: %w", context.DeadlineExceeded)
	// ErrUnsupportedServer says that the server does not know the commands that this package sends.
	ErrUnsupportedServer = protocol.ErrUnsupported
	// ErrClosed is returned by the calls of a guard that was closed.
	ErrClosed = errors.New("cacheguard: the guard is closed")
)

type notFound struct{}

func (notFound) Error() string { return "cacheguard: no such row" }

func (notFound) Is(target error) bool { return isNoRow(target) }

func isNoRow(err error) bool { return errors.Is(err, sql.ErrNoRows) }

// RejectedError says that the server refused the read.
type RejectedError struct {
	Key    string // without the guard's prefix
	Reason string // banned, signature, id or filter
}

// Error names the key and the reason.
func (e *RejectedError) Error() string {
	return fmt.Sprintf("cacheguard: the read of %q was rejected: %s", e.Key, e.Reason)
}

// LoadFailedError says that another reader's load failed, or that the server shed this reader.
type LoadFailedError struct {
	Key        string        // without the guard's prefix
	RetryAfter time.Duration // until then, a read of the key is likely to fail too
}

// Error names the key, and says when to retry.
func (e *LoadFailedError) Error() string {
	return fmt.Sprintf("cacheguard: the last load of %q failed; retry in %v", e.Key, e.RetryAfter)
}

// RecursiveLoadError says that a loader read a key that it, or a load that waits for it, is loading.
type RecursiveLoadError struct {
	Key string // without the guard's prefix
}

// Error names the key.
func (e *RecursiveLoadError) Error() string {
	return fmt.Sprintf("cacheguard: the loader of %q read that same key", e.Key)
}

// KeyErrors is what a [BatchLoader] returns, beside its rows, to fail only these keys.
type KeyErrors map[string]error

// Error counts the keys that failed, and gives the first one's error.
func (e KeyErrors) Error() string {
	keys := e.keys()
	if len(keys) == 0 {
		return "no key failed"
	}
	return fmt.Sprintf("%d keys failed; %q: %v", len(keys), keys[0], e[keys[0]])
}

// Unwrap gives the errors in the order of their keys.
func (e KeyErrors) Unwrap() []error {
	var errs []error
	for _, key := range e.keys() {
		errs = append(errs, e[key])
	}
	return errs
}

func (e KeyErrors) keys() []string {
	var keys []string
	for key, err := range e {
		if err != nil {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// PanicError holds a loader's panic. The read ends its leases, and then panics with it. That of a
// background refresh goes to [Options.OnError].
type PanicError struct {
	Value any    // what the loader panicked with
	Stack []byte // of the loader, when it did
}

// Error gives the panic's value and stack.
func (e *PanicError) Error() string {
	return fmt.Sprintf("cacheguard: the loader panicked: %v\n\n%s", e.Value, e.Stack)
}

// Package wait has the ways of waiting that the standard library lacks.
package wait

import (
	"context"
	"sync"
	"time"
)

var clockStart = time.Now()

// Clock is monotonic, and cheaper than time.Now.
func Clock() time.Duration { return time.Since(clockStart) }

// IsOver also reads the clock, since a socket's deadline can pass before its context's timer runs.
func IsOver(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || (ok && time.Until(deadline) <= 0)
}

// For takes what the channel gives, or its closing, unless the limit passes or ctx ends first.
func For[T any](ctx context.Context, limit time.Duration, channel <-chan T) (value T, came bool) {
	select {
	case value = <-channel:
		return value, true
	default:
	}
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case value = <-channel:
		return value, true
	case <-timer.C:
	case <-ctx.Done():
	}
	return value, false
}

// Pause sleeps, unless ctx ends.
func Pause(ctx context.Context, d time.Duration) { For[struct{}](ctx, d, nil) }

// Go runs work in a goroutine, and closes the channel when it has ended.
func Go(work func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	return done
}

// A Semaphore is first come, first served, as a channel's senders are. A nil one has no limit.
type Semaphore chan struct{}

// TryAcquire does not wait.
func (s Semaphore) TryAcquire() bool {
	select {
	case s <- struct{}{}:
		return true
	default:
		return s == nil
	}
}

// Acquire is false if ctx ends first.
func (s Semaphore) Acquire(ctx context.Context) bool {
	if s.TryAcquire() {
		return true
	}
	select {
	case s <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

// Release follows each acquisition that has succeeded.
func (s Semaphore) Release() {
	if s != nil {
		<-s
	}
}

// Tasks counts work under way. Unlike a sync.WaitGroup, it may be added to while it is waited for.
type Tasks struct {
	mu      sync.Mutex
	running int
	idle    chan struct{} // nil while nothing runs
}

// Add counts until done is called, or for limit, so that a hung loader or server stops no shutdown.
func (t *Tasks) Add(limit time.Duration) (done func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.running++; t.running == 1 {
		t.idle = make(chan struct{})
	}
	remove := sync.OnceFunc(func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.running--; t.running == 0 {
			close(t.idle)
			t.idle = nil
		}
	})
	timer := time.AfterFunc(limit, remove)
	return func() {
		timer.Stop()
		remove()
	}
}

// Go runs work in a goroutine, counted as Add counts.
func (t *Tasks) Go(limit time.Duration, work func()) {
	done := t.Add(limit)
	go func() {
		defer done()
		work()
	}()
}

// Busy gives nil if nothing runs, and otherwise a channel that is closed when that is so.
func (t *Tasks) Busy() <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.idle
}

// Wait returns when nothing runs, or with the context's error.
func (t *Tasks) Wait(ctx context.Context) error {
	if idle := t.Busy(); idle != nil {
		select {
		case <-idle:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

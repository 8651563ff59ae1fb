package cacheguard

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

var events atomic.Uint64

// nextEvent orders the events of this process. A clock can give two of them the same time.
func nextEvent() uint64 { return events.Add(1) }

// A semaphore is first come, first served, as a channel's senders are. A nil one has no limit.
type semaphore chan struct{}

func (s semaphore) tryAcquire() bool {
	select {
	case s <- struct{}{}:
		return true
	default:
		return s == nil
	}
}

func (s semaphore) acquire(ctx context.Context) error {
	if s.tryAcquire() {
		return nil
	}
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s semaphore) release() {
	if s != nil {
		<-s
	}
}

// waitAtMost returns when done is closed, or after d.
func waitAtMost(d time.Duration, done <-chan struct{}) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-done:
	case <-timer.C:
	}
}

// start runs work in a goroutine, and closes the channel when it has returned.
func start(work func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	return done
}

// tasks counts work under way. Unlike a sync.WaitGroup, it may be added to while it is waited for.
type tasks struct {
	mu      sync.Mutex
	running int
	idle    chan struct{} // closed when running falls to 0
}

// add counts until done is called, or for limit, so that a hung loader or server stops no shutdown.
func (t *tasks) add(limit time.Duration) (done func()) {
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
		}
	})
	timer := time.AfterFunc(limit, remove)
	return func() {
		timer.Stop()
		remove()
	}
}

// start runs work in a goroutine, counted as add counts.
func (t *tasks) start(limit time.Duration, work func()) <-chan struct{} {
	done := t.add(limit)
	return start(func() {
		defer done()
		work()
	})
}

func (t *tasks) wait(ctx context.Context) error {
	t.mu.Lock()
	running, idle := t.running, t.idle
	t.mu.Unlock()
	if running == 0 {
		return nil
	}
	select {
	case <-idle:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

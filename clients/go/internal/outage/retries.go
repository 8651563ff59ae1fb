package outage

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"cacheguard/internal/protocol"
	"cacheguard/internal/wait"
)

const (
	maxQueued     = 10_000
	retryInterval = 500 * time.Millisecond
	// On a cluster, CG.INVALIDATE takes 2 s to say that a node has not confirmed.
	retryTimeout = 3 * time.Second
)

// Retries sends again the invalidations that have failed, until they land.
type Retries struct {
	// Send gives each command its result, by the context's deadline.
	Send     func(context.Context, []*protocol.Command)
	OnError  func(error)
	Lifetime context.Context

	retrying sync.Mutex

	mu       sync.Mutex
	queue    map[string]queued // by the command's text, so that none is queued twice
	failures uint64
	timer    *time.Timer
	closed   bool
}

type queued struct {
	id     string
	words  protocol.Words
	failed uint64 // the number of its last failure for a caller
}

// Add queues those of the commands that may work later, and returns the first error.
func (r *Retries) Add(cmds []*protocol.Command) (first error) {
	lost := 0
	for _, cmd := range cmds {
		if first = cmp.Or(first, cmd.Err); protocol.IsTemporary(cmd.Err) && !r.add(cmd.Words) {
			lost++
		}
	}
	r.reportLost(lost, "the queue of retries is full or closed")
	return first
}

func (r *Retries) add(words protocol.Words) bool {
	id := fmt.Sprintf("%#v", words)
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, known := r.queue[id]; r.closed || (!known && len(r.queue) >= maxQueued) {
		return false
	}
	if r.queue == nil {
		r.queue = map[string]queued{}
	}
	r.failures++
	r.queue[id] = queued{id, words, r.failures}
	r.schedule()
	return true
}

// schedule needs the lock.
func (r *Retries) schedule() {
	if r.timer != nil || r.closed || len(r.queue) == 0 {
		return
	}
	r.timer = time.AfterFunc(retryInterval, func() {
		r.retry()
		r.mu.Lock()
		defer r.mu.Unlock()
		r.timer = nil
		r.schedule()
	})
}

// Flush tries them all now, and waits for that for at most limit.
func (r *Retries) Flush(ctx context.Context, limit time.Duration) {
	wait.For(ctx, limit, wait.Go(r.retry))
}

func (r *Retries) retry() {
	r.retrying.Lock()
	defer r.retrying.Unlock()
	r.mu.Lock()
	all := slices.SortedFunc(maps.Values(r.queue), func(a, b queued) int { return cmp.Compare(a.failed, b.failed) })
	r.mu.Unlock()
	cmds := make([]*protocol.Command, len(all))
	for i, each := range all {
		cmds[i] = &protocol.Command{Words: each.words}
	}

	ctx, cancel := context.WithTimeout(r.Lifetime, retryTimeout)
	defer cancel()
	r.Send(ctx, cmds)
	for i, each := range all {
		if err := cmds[i].Err; protocol.IsTemporary(err) {
			continue
		} else if err != nil {
			r.OnError(err)
		}
		r.mu.Lock()
		// If it has failed again meanwhile, this attempt may have come before that caller's write.
		if r.queue[each.id].failed == each.failed {
			delete(r.queue, each.id)
		}
		r.mu.Unlock()
	}
}

// Close tries once more, and reports what is left.
func (r *Retries) Close(ctx context.Context) {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	r.Flush(ctx, retryTimeout)
	r.mu.Lock()
	lost := len(r.queue)
	clear(r.queue)
	r.mu.Unlock()
	r.reportLost(lost, "the guard was closed")
}

func (r *Retries) reportLost(count int, why string) {
	if count > 0 {
		r.OnError(fmt.Errorf("cacheguard: %d invalidations were lost: %s", count, why))
	}
}

package cacheguard

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

const (
	probeInterval = 500 * time.Millisecond
	// For this long after a replica was silent, hits go to its primary.
	replicaPause = 5 * time.Second
)

// A breaker knows whether one primary is down, so that readers fall back without waiting for it.
// A nil one is never open.
type breaker struct {
	mu        sync.Mutex
	open      bool
	lastReply time.Time
	lastProbe time.Time

	replicasFrom atomic.Int64 // a time on the clock
}

func (b *breaker) trustsReplicas() bool { return int64(clock()) >= b.replicasFrom.Load() }

func (b *breaker) avoidReplicas() { b.replicasFrom.Store(int64(clock() + replicaPause)) }

// breaker gives nil without FallbackLoads.
func (g *Guard) breaker(key string) *breaker {
	if g.options.FallbackLoads == 0 {
		return nil
	}
	primary := g.backend.primary(g.fullKey(key))
	b, ok := g.breakers.Load(primary)
	if !ok {
		b, _ = g.breakers.LoadOrStore(primary, new(breaker))
	}
	return b.(*breaker)
}

func (b *breaker) isOpen() bool {
	if b == nil {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.open
}

// await gives up when the context ends, or when the primary has been silent for so long.
func (b *breaker) await(
	ctx context.Context, replies <-chan []result, silence time.Duration,
) ([]result, error) {
	timer := time.NewTimer(silence)
	defer timer.Stop()
	var silent <-chan time.Time
	if b != nil {
		silent = timer.C
	}
	for {
		select {
		case results := <-replies:
			if !isOver(ctx) {
				b.note(results[0].err)
			}
			return results, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-silent:
			left := b.openIfSilent(silence)
			if left <= 0 {
				return nil, errServerDown
			}
			timer.Reset(left)
		}
	}
}

func (b *breaker) note(err error) {
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if isDown(err) {
		b.open = true
	} else {
		b.lastReply = time.Now()
	}
}

// openIfSilent gives the time that is left. A server that answers other commands is only busy.
func (b *breaker) openIfSilent(silence time.Duration) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	left := silence - time.Since(b.lastReply)
	b.open = b.open || left <= 0
	return left
}

// probe goes through the application's client, which so learns of a failover.
func (g *Guard) probe(b *breaker, key string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if time.Since(b.lastProbe) < probeInterval {
		return
	}
	b.lastProbe = time.Now()
	go func() {
		ctx, cancel := context.WithTimeout(g.lifetime, replyLimit)
		defer cancel()
		if isDown(g.sendOne(ctx, command{name: "CG.READ", key: key}, sending{}).err) {
			return
		}
		// A server that is back still has the values that could not be invalidated.
		waitAtMost(g.options.BreakerTimeout, start(g.invalidations.retry))
		b.mu.Lock()
		defer b.mu.Unlock()
		b.open, b.lastReply = false, time.Now()
	}()
}

// isOver also reads the clock, since a socket's deadline can pass before its context's timer runs.
func isOver(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || (ok && !time.Now().Before(deadline))
}

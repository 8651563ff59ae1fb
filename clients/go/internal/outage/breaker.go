// Package outage has what a guard does while Redis is down: it stops asking, loads with no lease,
// and keeps invalidations for later.
package outage

import (
	"errors"
	"sync/atomic"
	"time"

	"cacheguard/internal/protocol"
)

const (
	// ProbeLimit is how long a probe waits for its reply.
	ProbeLimit    = 5 * time.Second
	probeInterval = 500 * time.Millisecond
	// For this long after a replica was silent, hits go to its primary.
	replicaPause = 5 * time.Second
)

// ErrDown is the error of a command that a breaker has stopped.
var ErrDown = errors.New("cacheguard: the server is down")

// A Breaker knows whether one primary is down, so that readers fall back without waiting for it.
// A nil one is never open. Its times are those of one monotonic clock.
type Breaker struct {
	open                               atomic.Bool
	lastReply, nextProbe, replicasFrom atomic.Int64
}

// IsOpen tells whether the primary counts as down.
func (b *Breaker) IsOpen() bool { return b != nil && b.open.Load() }

// Note takes the outcome of a command.
func (b *Breaker) Note(err error, now time.Duration) {
	if protocol.IsDown(err) {
		b.open.Store(true)
	} else {
		b.lastReply.Store(int64(now))
	}
}

// OpenIfSilent gives the time that is left. A server that answers other commands is only busy.
func (b *Breaker) OpenIfSilent(silence, now time.Duration) time.Duration {
	left := time.Duration(b.lastReply.Load()) + silence - now
	if left <= 0 {
		b.open.Store(true)
	}
	return left
}

// WantsProbe is true for one caller in each interval.
func (b *Breaker) WantsProbe(now time.Duration) bool {
	next := b.nextProbe.Load()
	return int64(now) >= next && b.nextProbe.CompareAndSwap(next, int64(now+probeInterval))
}

// Close follows a probe that was answered.
func (b *Breaker) Close(now time.Duration) {
	b.lastReply.Store(int64(now))
	b.open.Store(false)
}

// AvoidReplicas follows a replica's silence.
func (b *Breaker) AvoidReplicas(now time.Duration) { b.replicasFrom.Store(int64(now + replicaPause)) }

// AvoidsReplicas tells whether hits should go to the primary.
func (b *Breaker) AvoidsReplicas(now time.Duration) bool {
	return b != nil && int64(now) < b.replicasFrom.Load()
}

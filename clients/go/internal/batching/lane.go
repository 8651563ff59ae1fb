package batching

import (
	"context"
	"math"
	"runtime"
	"slices"
	"sync"
	"time"

	"cacheguard/internal/protocol"
	"cacheguard/internal/wait"
)

// A Lane is a kind of command that waits only for its own kind, on each primary.
type Lane uint8

const (
	Reads        Lane = iota // CG.READ, which a write pause must not hold up
	ReplicaReads             // CG.READ, where a replica will do
	Writes                   // what may land late, or twice
	Alone                    // what must not be sent after its caller's deadline
	Tags                     // CG.INVALIDATE, which blocks its connection on a cluster
	laneCount
)

type limits struct {
	calls   int // in one pipeline, all of which must be read within one ReadTimeout
	flights int // pipelines at once, each on a connection of the application's pool
	// A further pipeline starts only when the last has been out for so long, as on a dead connection.
	overtakeAfter time.Duration
}

var (
	shared     = limits{calls: 128, flights: 4, overtakeAfter: 20 * time.Millisecond}
	laneLimits = [laneCount]limits{shared, shared, shared, {1, math.MaxInt, 0}, {1, 2, 0}}
)

// A goroutine that sends is kept for this long. A new one must grow its stack several times to get
// through go-redis, which costs about as much as a command.
const linger = time.Second

// A call is one caller's commands for one primary.
type call struct {
	ctx      context.Context
	deadline time.Time
	words    []protocol.Words
	results  []protocol.Result // may be read once done is closed
	done     chan struct{}
}

// A queue sends as one pipeline the calls that came while the last was on its way.
type queue struct {
	limits
	sender *Sender
	lane   Lane
	wake   chan struct{} // to a goroutine that lingers

	mu       sync.Mutex
	calls    []*call
	flying   int
	lastSent time.Duration
}

// tryInPlace sends in the caller's goroutine, unless the call must queue.
func (q *queue) tryInPlace(ctx context.Context, words []protocol.Words, deadline time.Time) []protocol.Result {
	q.mu.Lock()
	isAlone := len(q.calls) == 0 && q.claimFlight()
	q.mu.Unlock()
	if !isAlone {
		return nil
	}
	defer func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if len(q.calls) == 0 {
			q.flying--
		} else {
			q.dispatch()
		}
	}()
	return q.do(ctx, words, deadline)
}

func (q *queue) add(c *call) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.calls = append(q.calls, c); q.claimFlight() {
		q.dispatch()
	}
}

// remove keeps a call from being sent, if it has not been.
func (q *queue) remove(c *call) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if i := slices.Index(q.calls, c); i >= 0 {
		q.calls = slices.Delete(q.calls, i, i+1)
	}
}

// claimFlight needs the lock.
func (q *queue) claimFlight() bool {
	now := wait.Clock()
	if q.flying > 0 && (q.flying == q.flights || now-q.lastSent < q.overtakeAfter) {
		return false
	}
	q.flying, q.lastSent = q.flying+1, now
	return true
}

// dispatch hands a flight to another goroutine.
func (q *queue) dispatch() {
	select {
	case q.wake <- struct{}{}:
	default:
		go func() {
			for woken := true; woken; _, woken = wait.For(q.sender.lifetime, linger, q.wake) {
				for batch := q.take(); batch != nil; batch = q.take() {
					q.send(batch)
				}
			}
		}()
	}
}

// take ends the flight if there is no call left.
func (q *queue) take() (batch []*call) {
	runtime.Gosched() // the readers that were just answered may have their next commands ready
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.calls) == 0 {
		q.flying--
		return nil
	}
	batch = slices.Clone(q.calls[:min(len(q.calls), q.limits.calls)])
	q.calls, q.lastSent = slices.Delete(q.calls, 0, len(batch)), wait.Clock()
	return batch
}

func (q *queue) send(batch []*call) {
	ctx, deadline, words := batch[0].ctx, batch[0].deadline, slices.Clip(batch[0].words)
	for _, c := range batch[1:] {
		// No caller's cancellation may end the others' commands, nor its trace show their keys.
		ctx, words = context.Background(), append(words, c.words...)
		if c.deadline.After(deadline) {
			deadline = c.deadline
		}
	}
	results := q.do(ctx, words, deadline)
	for _, c := range batch {
		c.results, results = results[:len(c.words)], results[len(c.words):]
		close(c.done)
	}
}

// do gives go-redis the deadline, after which it starts no retry.
func (q *queue) do(ctx context.Context, words []protocol.Words, deadline time.Time) []protocol.Result {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	return q.sender.client.Do(ctx, words, q.lane == ReplicaReads)
}

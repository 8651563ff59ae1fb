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

// A Lane is a kind of command that has its own queue for each primary.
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
	batch   int // calls in one pipeline, all of which must be read within one ReadTimeout
	flights int // pipelines at once, each on a connection of the application's pool
	// A further pipeline starts only when the last has been out for so long, as on a dead connection.
	overtakeAfter time.Duration
}

var (
	shared     = limits{batch: 128, flights: 4, overtakeAfter: 20 * time.Millisecond}
	laneLimits = [laneCount]limits{shared, shared, shared, {1, math.MaxInt, 0}, {1, 2, 0}}
)

const (
	// A goroutine that sends is kept for this long. A new one must grow its stack several times to
	// get through go-redis, which costs about as much as a command.
	linger = time.Second
	// After a pipeline that was shared, this many more wait for company before callers send in place.
	crowdMemory = 8
)

// A call is one caller's commands for one primary.
type call struct {
	ctx      context.Context
	deadline time.Time
	cmds     []*protocol.Command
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
	crowded  int // counts down from crowdMemory
	lastSent time.Duration
}

// tryInPlace sends in the caller's goroutine, unless the call should queue.
func (q *queue) tryInPlace(client protocol.Client, c *call, deadline time.Time) (results []protocol.Result) {
	q.mu.Lock()
	isAlone := q.crowded == 0 && len(q.calls) == 0 && q.claimFlight()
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
	return q.do(c.ctx, client, c.cmds, deadline)
}

func (q *queue) add(c *call) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.calls = append(q.calls, c); q.claimFlight() {
		q.dispatch()
	}
}

// isFlowing tells whether callers share this queue's pipelines, and those come back quickly.
func (q *queue) isFlowing() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.crowded > 0 && q.flying <= 1 && wait.Clock()-q.lastSent < q.overtakeAfter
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
	batch = slices.Clone(q.calls[:min(len(q.calls), q.batch)])
	q.calls, q.lastSent = slices.Delete(q.calls, 0, len(batch)), wait.Clock()
	if q.crowded = max(0, q.crowded-1); len(batch) > 1 {
		q.crowded = crowdMemory
	}
	return batch
}

func (q *queue) send(batch []*call) {
	ctx, deadline, cmds := batch[0].ctx, batch[0].deadline, make([]*protocol.Command, 0, len(batch))
	if len(batch) > 1 {
		ctx = context.Background() // no caller may cancel the others' commands, nor trace their keys
	}
	for _, c := range batch {
		if cmds = append(cmds, c.cmds...); c.deadline.After(deadline) {
			deadline = c.deadline
		}
	}
	results := q.do(ctx, q.sender.client, cmds, deadline)
	for _, c := range batch {
		c.results, results = results[:len(c.cmds)], results[len(c.cmds):]
		close(c.done)
	}
}

// do gives go-redis the deadline, after which it starts no retry.
func (q *queue) do(
	ctx context.Context, client protocol.Client, cmds []*protocol.Command, deadline time.Time,
) []protocol.Result {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	return client.Do(ctx, cmds, q.lane == ReplicaReads)
}

// Package batching sends commands through the application's client. Concurrent callers share round
// trips, on each primary apart, and none waits past its deadline, which go-redis by default ignores.
package batching

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"cacheguard/internal/outage"
	"cacheguard/internal/protocol"
	"cacheguard/internal/wait"

	"github.com/puzpuzpuz/xsync/v4"
)

const (
	// Reads go along with a flow of writes, which saves a third of the round trips of a cold start.
	// If that takes longer than this, the server may have paused its writes.
	rideLimit = 50 * time.Millisecond
	// A timeout costs the application a connection, so the client's is never set below this.
	shortestTimeout = 250 * time.Millisecond
)

var errDetour = errors.New("cacheguard: the detour took too long")

// A Sender is a guard's one way to its client.
type Sender struct {
	lifetime context.Context
	client   protocol.Client
	// beforeClosing runs when a primary is back, before its breaker closes. Nil means no breakers.
	beforeClosing func()
	nodes         *xsync.Map[string, *node]
}

type node struct {
	queues  [laneCount]queue
	breaker *outage.Breaker
}

// How says how commands are sent.
type How struct {
	Lane     Lane
	Deadline time.Time
	// Silence, if set and if there are breakers, is how long the primary may give no reply.
	Silence time.Duration
}

// NewSender starts no goroutine. Those that it starts later end with lifetime, or with their work.
func NewSender(lifetime context.Context, client protocol.Client, beforeClosing func()) *Sender {
	return &Sender{lifetime, client, beforeClosing, xsync.NewMap[string, *node]()}
}

func (s *Sender) node(fullKey string) *node {
	n, _ := s.nodes.LoadOrCompute(s.client.Primary(fullKey), func() (*node, bool) {
		n := new(node)
		for lane := range laneCount {
			n.queues[lane] = queue{limits: laneLimits[lane], sender: s, lane: lane, wake: make(chan struct{})}
		}
		if s.beforeClosing != nil {
			n.breaker = new(outage.Breaker)
		}
		return n, false
	})
	return n
}

// A Sending is commands on their way to one primary, and leads to those for the next.
type Sending struct {
	call
	how     How
	began   time.Time
	node    *node
	breaker *outage.Breaker // nil if it does not apply
	queue   *queue          // nil if the breaker has stopped it
	// detour is set while reads go another way than their own lane to the primary: to a replica, or
	// along with the writes. It is how long that may take before they are sent again.
	detour time.Duration
	next   *Sending
}

// Send gives each command its result, or an error when ctx or the deadline ends.
func (s *Sender) Send(ctx context.Context, how How, cmds ...*protocol.Command) {
	s.start(ctx, how, cmds, true).Finish()
}

// Start does not block. The commands have their results after Finish.
func (s *Sender) Start(ctx context.Context, how How, cmds ...*protocol.Command) *Sending {
	return s.start(ctx, how, cmds, false)
}

func (s *Sender) start(ctx context.Context, how How, cmds []*protocol.Command, mayBlock bool) *Sending {
	if len(cmds) == 0 {
		return nil
	}
	x := &Sending{call: call{ctx: ctx, deadline: how.Deadline, cmds: cmds}, how: how, began: time.Now()}
	x.node = s.node(cmds[0].Key())
	isElsewhere := func(cmd *protocol.Command) bool { return s.node(cmd.Key()) != x.node }
	if slices.ContainsFunc(cmds[1:], isElsewhere) {
		var others []*protocol.Command
		x.cmds = cmds[:1:1]
		for _, cmd := range cmds[1:] {
			if isElsewhere(cmd) {
				others = append(others, cmd)
			} else {
				x.cmds = append(x.cmds, cmd)
			}
		}
		x.next, mayBlock = s.start(ctx, how, others, false), false
	}
	if how.Silence > 0 {
		x.breaker = x.node.breaker
	}
	if x.breaker.IsOpen() {
		s.probe(x.breaker, cmds[0].Key())
		return x
	}
	switch x.chooseQueue(s.client.Kind()); {
	case s.client.Kind() == protocol.InMemory:
		x.results = s.client.Do(ctx, x.cmds, false)
	case !mayBlock || !x.tryInPlace(s.client):
		x.enqueue()
	}
	return x
}

func (x *Sending) chooseQueue(kind protocol.Kind) {
	lane, hasReplicas := x.how.Lane, kind == protocol.ClusterWithReplicaReads
	switch {
	case lane == ReplicaReads && hasReplicas && !x.breaker.AvoidsReplicas(wait.Clock()):
		if x.breaker != nil {
			x.detour = x.how.Silence / 2
		}
	case lane < Writes && !hasReplicas && x.node.queues[Writes].isFlowing():
		lane, x.detour = Writes, min(rideLimit, x.deadline.Sub(x.began)/2)
	case lane < Writes:
		lane = Reads
	}
	x.queue = &x.node.queues[lane]
}

func (x *Sending) enqueue() {
	x.done = make(chan struct{})
	x.queue.add(&x.call)
}

// patience is for how long after its start nothing needs doing, if no reply comes.
func (x *Sending) patience() time.Duration {
	limit := x.deadline.Sub(x.began)
	if x.breaker != nil {
		limit = min(limit, x.how.Silence)
	}
	return min(limit, cmp.Or(x.detour, limit))
}

// tryInPlace saves the two switches to and from another goroutine, if the client is sure to return
// in time by itself. It never notices a cancellation, which only a short CG.READ can afford.
func (x *Sending) tryInPlace(client protocol.Client) bool {
	patience, isRead, canCancel := x.patience(), x.queue.lane < Writes, x.ctx.Done() != nil
	punctual, overrun := client.Punctual(0)
	shortens := (punctual == nil || overrun >= patience) && isRead && !canCancel && patience/2 >= shortestTimeout
	if shortens {
		punctual, overrun = client.Punctual(patience / 2)
	}
	limit := patience - overrun
	if punctual == nil || limit <= 0 || (canCancel && (overrun > 0 || !isRead)) {
		return false
	}
	x.results = x.queue.tryInPlace(punctual, &x.call, x.began.Add(limit))
	if shortens {
		limit /= 2 // go-redis times its sockets by a coarse clock, so they can end early
	}
	// A limit that is the guard's own must fail no call, so the call then queues for the rest of its time.
	return x.results != nil && !(protocol.IsDown(x.results[0].Err) && time.Since(x.began) >= limit)
}

// Await tells whether Finish would return at once, after waiting for that for at most limit.
func (x *Sending) Await(ctx context.Context, limit time.Duration) (came bool) {
	for came = true; x != nil && came; x = x.next {
		if x.done != nil {
			_, came = wait.For(ctx, limit-time.Since(x.began), x.done)
		}
	}
	return came
}

// Finish waits for the results. What has not been sent when it gives up never is.
func (x *Sending) Finish() {
	for ; x != nil; x = x.next {
		last, err := x, x.await()
		if err == errDetour {
			// That says nothing of the primary, so no breaker opens.
			if x.queue.lane == ReplicaReads {
				x.breaker.AvoidReplicas(wait.Clock())
			}
			last = &Sending{
				call: call{ctx: x.ctx, deadline: x.deadline, cmds: x.cmds}, how: x.how, began: time.Now(),
				breaker: x.breaker, queue: &x.node.queues[Reads],
			}
			last.enqueue()
			err = last.await()
		}
		for i, cmd := range x.cmds {
			if cmd.Result = (protocol.Result{Err: err}); err == nil {
				cmd.Result = last.results[i]
			}
		}
		if x.breaker != nil && err == nil && x.ctx.Err() == nil && time.Until(x.deadline) > 0 {
			x.breaker.Note(last.results[0].Err, wait.Clock())
		}
	}
}

func (x *Sending) await() (err error) {
	if x.queue == nil {
		return outage.ErrDown
	}
	for limit := x.patience() - time.Since(x.began); x.done != nil && err == nil; {
		if _, came := wait.For(x.ctx, limit, x.done); came {
			break
		}
		switch left := time.Until(x.deadline); {
		case x.ctx.Err() != nil || left <= 0:
			err = cmp.Or(x.ctx.Err(), context.DeadlineExceeded)
		case x.detour > 0:
			err = errDetour
		default:
			if limit = min(left, x.breaker.OpenIfSilent(x.how.Silence, wait.Clock())); limit <= 0 {
				err = outage.ErrDown
			}
		}
	}
	if err != nil {
		x.queue.remove(&x.call)
	}
	return err
}

// probe goes through the application's client, which so learns of a failover.
func (s *Sender) probe(b *outage.Breaker, key string) {
	if !b.WantsProbe(wait.Clock()) {
		return
	}
	go func() {
		cmd := &protocol.Command{Words: protocol.New("CG.READ", key)}
		s.Send(s.lifetime, How{Lane: Alone, Deadline: time.Now().Add(outage.ProbeLimit)}, cmd)
		if !protocol.IsDown(cmd.Err) {
			s.beforeClosing()
			b.Close(wait.Clock())
		}
	}()
}

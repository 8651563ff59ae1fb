// Package batching sends commands through the application's client. Concurrent callers share round
// trips, on each primary apart, and none waits past its deadline, which go-redis by default ignores.
package batching

import (
	"context"
	"slices"
	"time"

	"cacheguard/internal/outage"
	"cacheguard/internal/protocol"
	"cacheguard/internal/wait"

	"github.com/puzpuzpuz/xsync/v4"
)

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

func (s *Sender) node(key string) *node {
	n, _ := s.nodes.LoadOrCompute(s.client.Primary(key), func() (*node, bool) {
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

// A Sending is commands on their way, in a part for each primary.
type Sending struct {
	sender *Sender
	ctx    context.Context
	began  time.Time
	parts  []part
	one    [1]part // spares most sendings an allocation
}

type part struct {
	call
	How
	node    *node
	breaker *outage.Breaker // nil if it does not apply
	cmds    []*protocol.Command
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
	x := &Sending{sender: s, ctx: ctx, began: time.Now()}
	x.parts = x.one[:0]
	for _, cmd := range cmds {
		n := s.node(cmd.Words[1].(string))
		i := slices.IndexFunc(x.parts, func(p part) bool { return p.node == n })
		if i < 0 {
			i, x.parts = len(x.parts), append(x.parts, part{How: how, node: n})
		}
		x.parts[i].cmds, x.parts[i].words = append(x.parts[i].cmds, cmd), append(x.parts[i].words, cmd.Words)
	}
	for i := range x.parts {
		x.begin(&x.parts[i], mayBlock && len(x.parts) == 1)
	}
	return x
}

func (x *Sending) begin(p *part, mayBlock bool) {
	client := x.sender.client
	if p.Silence > 0 {
		p.breaker = p.node.breaker
	}
	if p.Lane == ReplicaReads && (client.Kind() != protocol.ClusterWithReplicaReads || p.breaker.AvoidsReplicas(wait.Clock())) {
		p.Lane = Reads
	}
	switch {
	case p.breaker.IsOpen():
		x.sender.probe(p.breaker, p.words[0][1])
	case client.Kind() == protocol.InMemory:
		p.results = client.Do(x.ctx, p.words, false)
	case !mayBlock || !x.tryInPlace(p):
		p.ctx, p.deadline, p.done = x.ctx, p.Deadline, make(chan struct{})
		p.node.queues[p.Lane].add(&p.call)
	}
}

// patience is when the caller must next act, if no reply has come.
func (x *Sending) patience(p *part) time.Time {
	switch {
	case p.breaker == nil || p.Deadline.Sub(x.began) <= p.Silence:
		return p.Deadline
	case p.Lane == ReplicaReads:
		return x.began.Add(p.Silence / 2)
	}
	return x.began.Add(p.Silence)
}

// tryInPlace saves the two switches to and from another goroutine, if the client is sure to return
// in time by itself. It never notices a cancellation, which only a short CG.READ can afford.
func (x *Sending) tryInPlace(p *part) bool {
	overrun, limited := x.sender.client.Overrun()
	lastTry := x.patience(p).Add(-overrun)
	if !limited || !lastTry.After(x.began) || (x.ctx.Done() != nil && (overrun > 0 || p.Lane >= Writes)) {
		return false
	}
	results := p.node.queues[p.Lane].tryInPlace(x.ctx, p.words, lastTry)
	if results == nil || (protocol.IsDown(results[0].Err) && time.Until(lastTry) <= 0) {
		return false
	}
	p.results = results
	return true
}

// Await tells whether Finish would return at once, after waiting for that for at most limit.
func (x *Sending) Await(ctx context.Context, limit time.Duration) bool {
	for i := range x.parts {
		if done := x.parts[i].done; done != nil {
			if _, came := wait.For(ctx, limit-time.Since(x.began), done); !came {
				return false
			}
		}
	}
	return true
}

// Finish waits for the results. What has not been sent when it gives up never is.
func (x *Sending) Finish() {
	for i := range x.parts {
		x.finish(&x.parts[i])
	}
}

func (x *Sending) finish(p *part) {
	err := x.await(p)
	if err != nil {
		p.node.queues[p.Lane].remove(&p.call)
	}
	// A replica's silence says nothing of its primary.
	if err == outage.ErrDown && p.Lane == ReplicaReads && p.done != nil {
		p.breaker.AvoidReplicas(wait.Clock())
		x.sender.Send(x.ctx, p.How, p.cmds...)
		return
	}
	for i, cmd := range p.cmds {
		if cmd.Err = err; err == nil {
			cmd.Result = p.results[i]
		}
	}
	if p.breaker != nil && err == nil && x.ctx.Err() == nil && time.Until(p.Deadline) > 0 {
		p.breaker.Note(p.results[0].Err, wait.Clock())
	}
}

func (x *Sending) await(p *part) error {
	if p.done == nil && p.results == nil {
		return outage.ErrDown
	}
	for limit := time.Until(x.patience(p)); p.done != nil; {
		_, came := wait.For(x.ctx, limit, p.done)
		left := time.Until(p.Deadline)
		switch {
		case came:
			return nil
		case x.ctx.Err() != nil:
			return x.ctx.Err()
		case left <= 0:
			return context.DeadlineExceeded
		case p.Lane == ReplicaReads:
			return outage.ErrDown
		}
		if limit = min(left, p.breaker.OpenIfSilent(p.Silence, wait.Clock())); limit <= 0 {
			return outage.ErrDown
		}
	}
	return nil
}

// probe goes through the application's client, which so learns of a failover.
func (s *Sender) probe(b *outage.Breaker, key any) {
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

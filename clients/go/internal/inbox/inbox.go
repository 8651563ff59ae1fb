// Package inbox collects the answers to a guard's queued requests, with one poll loop for each
// primary. While a loop runs, the server also renews the guard's leases and reports changed keys.
package inbox

import (
	"context"
	"crypto/rand"
	"sync"
	"sync/atomic"
	"time"

	"cacheguard/internal/protocol"
	"cacheguard/internal/wait"

	"github.com/puzpuzpuz/xsync/v4"
)

// A request that is queued under an unknown epoch is sent again after this long.
const unknownEpochPause = 50 * time.Millisecond

// Config is what an inbox needs of its guard.
type Config struct {
	Client   protocol.Client
	Lifetime context.Context
	MaxLoad  time.Duration
	OnError  func(error)
	// Copies is nil without a local level.
	Copies interface {
		DropChanged(fullKeys []string)
		DropEpoch(*Epoch)
	}
}

// An Inbox has one name, on every primary.
type Inbox struct {
	Config
	Name    any // a string, ready to be a command's word
	epochs  *xsync.Map[int64, *Epoch]
	running wait.Tasks
	refusal sync.Once

	mu       sync.Mutex
	last     int64
	requests map[int64]chan<- protocol.Result // nil for one that does not wait
	pollers  map[string]*poller
}

// An Epoch is a time in which no news from one primary was lost.
type Epoch struct {
	id           int64
	trustedUntil atomic.Int64 // on wait.Clock
	ended        chan struct{}
}

// IsTrusted tells whether the primary has lately shown that it would report a change.
func (e *Epoch) IsTrusted(now time.Duration) bool { return int64(now) < e.trustedUntil.Load() }

// New opens no connection.
func New(config Config) *Inbox {
	return &Inbox{
		Config: config, Name: rand.Text(), epochs: xsync.NewMap[int64, *Epoch](),
		requests: map[int64]chan<- protocol.Result{}, pollers: map[string]*poller{},
	}
}

// Open gives the first of some new request numbers. Each is known until Forget, which must not come
// before its lease's last command is answered: the lease of an unknown request is cancelled.
func (in *Inbox) Open(count int, answers chan<- protocol.Result) (first int64) {
	in.mu.Lock()
	defer in.mu.Unlock()
	first = in.last + 1
	for range count {
		in.last++
		in.requests[in.last] = answers
	}
	return first
}

// Forget says that a request has ended.
func (in *Inbox) Forget(request int64) {
	in.mu.Lock()
	defer in.mu.Unlock()
	delete(in.requests, request)
}

// Epoch takes the epoch of a reply about that key. If it is not one that a loop has seen, it gives
// nil, and makes sure that the key's primary is polled.
func (in *Inbox) Epoch(id int64, fullKey string) *Epoch {
	if epoch, ok := in.epochs.Load(id); ok || in.Client.Kind() == protocol.InMemory {
		return epoch
	}
	primary := in.Client.Primary(fullKey)
	in.mu.Lock()
	defer in.mu.Unlock()
	p := in.pollers[primary]
	if p == nil && in.Lifetime.Err() == nil {
		p = &poller{Inbox: in, primary: primary}
		in.pollers[primary] = p
		in.running.Go(protocol.MaxDuration, p.run)
	}
	if p != nil {
		p.someKey, p.wanted = fullKey, wait.Clock()
	}
	return nil
}

// Await waits for the answer to a request that was queued. If none came, the answer may have been
// lost, and the request must be sent again.
func (in *Inbox) Await(
	ctx context.Context, epoch *Epoch, answers <-chan protocol.Result,
) (answer protocol.Result, came bool) {
	if epoch == nil {
		return wait.For(ctx, unknownEpochPause, answers)
	}
	select {
	case answer = <-answers:
		return answer, true
	case <-epoch.ended:
	case <-ctx.Done():
	}
	return wait.For(ctx, 0, answers)
}

// Closed waits until the loops have ended, as they do with the guard's lifetime.
func (in *Inbox) Closed(ctx context.Context) { _ = in.running.Wait(ctx) }

// deliver gives the requests that hold a lease and have no reader.
func (in *Inbox) deliver(news protocol.News) (unknown []any) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, answer := range news.Answers {
		for _, request := range answer.Requests {
			answers, known := in.requests[request]
			select {
			case answers <- answer.Result:
			default: // it has an answer already, or has gone
			}
			if known {
				continue
			}
			if reply, _ := answer.Reply(); reply.HasToken() {
				unknown = append(unknown, request)
			}
		}
	}
	for _, request := range news.Running {
		if _, known := in.requests[request]; !known {
			unknown = append(unknown, request)
		}
	}
	return unknown
}

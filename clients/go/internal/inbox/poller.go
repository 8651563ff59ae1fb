package inbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"cacheguard/internal/protocol"
	"cacheguard/internal/wait"
)

const (
	pollTime = 500 * time.Millisecond
	// silenceLimit counts from when a poll was sent, since its reply may have lain unread.
	silenceLimit = 1500 * time.Millisecond
	connectLimit = 5 * time.Second
	failurePause = 100 * time.Millisecond
	refusalPause = 5 * time.Second // an ACL can change
	idleLimit    = time.Minute
	maxCancels   = 16_384 // the server's limit; it lists the others again
)

var (
	errSilent    = errors.New("cacheguard: the server is silent")
	errOtherNode = errors.New("cacheguard: the client has turned to another server")
)

// A poller is the loop of one primary.
type poller struct {
	*Inbox
	primary string
	epoch   *Epoch
	// held is the last connection that was answered. Closing it would end all the guard's leases, so
	// it stays open, even if it is silent, until another has taken the inbox over.
	held protocol.Connection

	// These need the inbox's lock.
	someKey string        // which was on that primary
	wanted  time.Duration // when the loop was last of use, on wait.Clock
	seen    int64         // the last request at that time
}

func (p *poller) run() {
	defer p.hold(nil)
	for key, goOn := p.check(); goOn; key, goOn = p.check() {
		conn, err := p.Client.Connect(p.Lifetime, key)
		if p.Client.Primary(key) != p.primary {
			// The connection may lead to a node that has a loop of its own, with the same inbox.
			p.mu.Lock()
			delete(p.pollers, p.primary)
			p.mu.Unlock()
			err = nil
		} else if err == nil {
			err = p.serve(conn)
		}
		if conn != nil && conn != p.held {
			conn.Close()
		}
		if p.endEpoch(); err == nil {
			return
		}
		pause := failurePause
		if !protocol.IsTemporary(err) {
			pause = refusalPause
			p.refusal.Do(func() {
				go p.OnError(fmt.Errorf("cacheguard: leases are not renewed and there is no local level, "+
					"since the server refuses CG.POLL. Allow this user +cg.poll +cg.cancel: %w", err))
			})
		}
		wait.Pause(p.Lifetime, pause)
	}
}

// check gives a key of this primary, and tells whether to go on. If not, the loop must end at once.
func (p *poller) check() (key string, goOn bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := wait.Clock()
	if p.epoch != nil && (p.Copies != nil || len(p.requests) > 0 || p.seen != p.last) {
		p.wanted, p.seen = now, p.last
	}
	if now-p.wanted > idleLimit || p.Lifetime.Err() != nil {
		delete(p.pollers, p.primary)
		return "", false
	}
	return p.someKey, true
}

// serve polls on one connection. It gives nil if the loop is to end.
func (p *poller) serve(conn protocol.Connection) error {
	var unknown []any
	confirmed, asked := time.Duration(0), -pollTime
	for limit := connectLimit; ; limit = silenceLimit {
		poll := protocol.New("CG.POLL", p.Name).With(pollTime.Milliseconds()).WithMillis("RENEW", p.MaxLoad)
		if len(unknown) > 0 {
			poll = poll.With("CANCEL").With(unknown[:min(len(unknown), maxCancels)]...)
		}
		sent := wait.Clock()
		news, err := p.within(limit, func(ctx context.Context) protocol.Result { return conn.Do(ctx, poll) }).News()
		if err != nil {
			return err
		}
		p.hold(conn)
		if p.Copies != nil {
			p.Copies.DropChanged(news.Changed)
		}
		unknown = p.deliver(news)

		key, goOn := p.check()
		if !goOn {
			return nil
		}
		// If the key has moved, the whole node may no longer be the client's. The loop goes on for the
		// sake of its leases, with no epoch, until a reply about another key shows that it is of use.
		if p.Client.Primary(key) != p.primary || news.Epoch == 0 {
			p.endEpoch()
			continue
		}
		p.beginEpoch(news.Epoch)

		// After a failover, an old primary can go on for seconds in the belief that it still is one.
		// go-redis does not say where Sentinel has sent it, so ask through it.
		if p.Client.Kind() != protocol.Sentinel {
			confirmed = sent
		} else if now := wait.Clock(); now-asked >= pollTime/2 {
			asked = now
			if r := p.within(pollTime, p.askEpoch); r.Value == news.Epoch {
				confirmed = asked
			} else if !protocol.IsDown(r.Err) { // a nil reply is an error that the server sent
				return errOtherNode
			}
		}
		p.epoch.trustedUntil.Store(int64(min(sent, confirmed) + silenceLimit))
	}
}

func (p *poller) askEpoch(ctx context.Context) protocol.Result {
	return p.Client.Do(ctx, []*protocol.Command{{Words: protocol.New("CG.POLL", p.Name)}}, false)[0]
}

// within gives up on a command after limit, and leaves its connection open.
func (p *poller) within(limit time.Duration, do func(context.Context) protocol.Result) protocol.Result {
	results := make(chan protocol.Result, 1)
	go func() { results <- do(p.Lifetime) }()
	if r, came := wait.For(p.Lifetime, limit, results); came {
		return r
	}
	return protocol.Result{Err: errSilent}
}

func (p *poller) hold(conn protocol.Connection) {
	if p.held != nil && p.held != conn {
		p.held.Close()
	}
	p.held = conn
}

func (p *poller) beginEpoch(id int64) {
	if p.epoch == nil || p.epoch.id != id {
		p.endEpoch()
		p.epoch = &Epoch{id: id, ended: make(chan struct{})}
		p.epochs.Store(id, p.epoch)
	}
}

func (p *poller) endEpoch() {
	if p.epoch == nil {
		return
	}
	p.epochs.Delete(p.epoch.id)
	p.epoch.trustedUntil.Store(0)
	close(p.epoch.ended)
	if p.Copies != nil {
		p.Copies.DropEpoch(p.epoch)
	}
	p.epoch = nil
}

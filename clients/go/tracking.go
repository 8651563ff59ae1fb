package cacheguard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

const (
	heartbeatInterval = 500 * time.Millisecond
	// silenceLimit counts from when a heartbeat was sent, since its reply may have lain unread.
	silenceLimit = 1500 * time.Millisecond
	connectLimit = 10 * time.Second
)

var errNotPrimary = errors.New("cacheguard: the server is not the client's primary")

// A tracker is one connection to one primary, which carries both the reads that may be kept and
// their invalidations. So no invalidation can overtake the reply that it is about. A tracker that
// has ended is replaced.
type tracker struct {
	*local
	name    string // of the primary
	someKey string // with its prefix; it was on that primary
	stop    context.CancelFunc
	origin  atomic.Pointer[origin] // changed only in the goroutine that runs the pipe
	ended   atomic.Bool
	// retryAt is the time on the clock from which it may be replaced, or 0 while it runs.
	retryAt atomic.Int64

	// These are set before the origin is first served.
	pipe     *pipe
	nodeID   string // on a cluster
	serverID string // under Sentinel
}

func (t *tracker) isUp() bool { return !t.ended.Load() && t.origin.Load().isServed(clock()) }

// end lets no further read use the tracker. Its entries go a moment later.
func (t *tracker) end() {
	t.ended.Store(true)
	t.stop()
}

// run returns the error that ended the connection, with the node's entries dropped.
func (t *tracker) run(ctx context.Context) error {
	defer t.end()
	watchdog := time.AfterFunc(connectLimit, t.end)
	defer watchdog.Stop()
	conn, err := t.source.dial(ctx, t.someKey)
	if err != nil {
		return err
	}
	t.pipe = newPipe(conn)
	dropped := start(func() {
		t.pipe.run(ctx, t.takePush)
		t.end()
		t.entries.dropOrigin(t.origin.Load())
	})
	defer func() {
		t.end()
		<-dropped
	}()
	if err := t.turnOn(); err != nil {
		return err
	}

	for slots := ""; ctx.Err() == nil; {
		sent := clock()
		watchdog.Reset(silenceLimit)
		if slots, err = t.heartbeat(ctx, sent, slots); err != nil {
			return err
		}
		watchdog.Stop()
		waitAtMost(sent+heartbeatInterval-clock(), ctx.Done())
	}
	return ctx.Err()
}

func (t *tracker) turnOn() error {
	hello := t.pipe.call("HELLO", "3")
	if hello.err != nil {
		return hello.err
	}
	if field(hello.reply, "mode") == "cluster" {
		id := t.pipe.call("CLUSTER", "MYID")
		if t.nodeID, _ = id.reply.(string); id.err != nil {
			return id.err
		}
	}
	if t.source.hidesPrimary() {
		info := t.pipe.call("CLIENT", "INFO")
		if t.serverID = serverAddress(info.reply); info.err != nil {
			return info.err
		}
	}
	return t.pipe.call("CLIENT", "TRACKING", "ON").err
}

// heartbeat asks what the server sends no push for, and gives the node's slots.
func (t *tracker) heartbeat(ctx context.Context, sent time.Duration, oldSlots string) (string, error) {
	if err := t.checkPrimary(ctx); err != nil {
		return "", err
	}
	var slots string
	if t.nodeID != "" {
		r := t.pipe.call("CLUSTER", "SLOTS")
		if slots = slotsOf(t.nodeID, r.reply); r.err != nil {
			return "", r.err
		}
	}
	errs := make(chan error, 1)
	// Unlike ROLE and INFO, HELLO is allowed by every ACL.
	t.pipe.send(func(r result) {
		if r.err == nil && field(r.reply, "role") != "master" {
			r.err = errNotPrimary
		}
		if r.err == nil {
			if slots != oldSlots || !t.isUp() {
				t.dropEntries()
			}
			t.origin.Load().servedUntil.Store(int64(sent + silenceLimit))
		}
		errs <- r.err
	}, "HELLO", "3")
	return slots, <-errs
}

// checkPrimary fails if the application's client has turned to another server. After a failover, an
// old primary can go on for seconds in the belief that it still is one.
func (t *tracker) checkPrimary(ctx context.Context) error {
	if t.guard.backend.primary(t.someKey) != t.name {
		return errNotPrimary
	}
	if !t.source.hidesPrimary() {
		return nil
	}
	// In this command the word INFO stands where a key would, so it must get no prefix.
	cmds, replies := []command{{name: "CLIENT", key: "INFO"}}, make(chan result, 1)
	go func() { replies <- t.guard.backend.do(ctx, cmds, false)[0] }()
	select {
	case r := <-replies:
		if r.err == nil && serverAddress(r.reply) != t.serverID {
			return errNotPrimary
		}
		return r.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// read sends CG.READ, keeps what may be kept, and then calls done.
func (t *tracker) read(key string, done func(result)) {
	pending, sent := t.entries.beginRead(key), clock()
	t.pipe.send(func(r result) {
		if replied(r.err, "MOVED ") {
			t.dropEntries()
		}
		a, _ := r.answer()
		t.noteRejection(a)
		t.entries.endRead(pending, t.toEntry(key, a, sent))
		done(r)
	}, "CG.READ", t.guard.fullKey(key), "META")
}

func (t *tracker) toEntry(key string, a answer, sent time.Duration) *entry {
	if (a.status != statusHit && a.status != statusNull) || a.freshMs == 0 || !t.isUp() {
		return nil
	}
	life := t.guard.options.LocalTTL
	if a.freshMs > 0 && a.freshMs <= life.Milliseconds() {
		life = time.Duration(a.freshMs) * time.Millisecond
	}
	// The caller's key may be a part of a much longer string.
	return &entry{strings.Clone(key), a.value, a.hasValue, a.tags, sent + life, t.origin.Load()}
}

func (t *tracker) takePush(message push) {
	if len(message) != 2 || message[0] != "invalidate" {
		return
	}
	if message[1] == nil { // a flush
		t.dropEntries()
	}
	keys, _ := message[1].([]any)
	for _, key := range keys {
		fullKey, _ := key.(string)
		t.entries.dropKey(strings.TrimPrefix(fullKey, t.guard.options.KeyPrefix))
	}
}

// dropEntries lets later replies be kept.
func (t *tracker) dropEntries() {
	old, next := t.origin.Load(), new(origin)
	next.servedUntil.Store(old.servedUntil.Load())
	t.origin.Store(next)
	t.entries.dropOrigin(old)
}

// serverAddress gives the server's own end of a connection, from the reply of CLIENT INFO.
func serverAddress(reply any) string {
	info, _ := reply.(string)
	_, rest, _ := strings.Cut(info, " laddr=")
	address, _, _ := strings.Cut(rest, " ")
	return address
}

// slotsOf gives, as text, the ranges of which a node is the primary in the reply of CLUSTER SLOTS.
func slotsOf(nodeID string, reply any) string {
	var own []string
	ranges, _ := reply.([]any)
	for _, each := range ranges {
		if fields, _ := each.([]any); len(fields) >= 3 {
			if primary, _ := fields[2].([]any); len(primary) >= 3 && primary[2] == nodeID {
				own = append(own, fmt.Sprint(fields[:2]))
			}
		}
	}
	slices.Sort(own)
	return strings.Join(own, "")
}

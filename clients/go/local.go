package cacheguard

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// A server that has refused tracking is asked again after this long, since an ACL can change.
const refusalPause = 5 * time.Second

// The server keeps the name of every tracked key, even of one that it rejects. So for this long
// after a rejection, a key is tracked only once the application's client has found it.
const waryTime = time.Minute

// A trackable backend can give the local level its connections.
type trackable interface {
	// dial gives a connection to the key's primary that has logged in, and that nothing else uses.
	dial(ctx context.Context, key string) (net.Conn, error)
	// namesPrimaries is false until a cluster client has its map of slots.
	namesPrimaries() bool
	// hidesPrimary says that the name of the primary stays the same after a failover.
	hidesPrimary() bool
}

// local is the local level: the entries, and a tracker for each primary that was read from.
type local struct {
	guard   *Guard
	source  trackable
	entries *entries

	trackers sync.Map // *tracker by primary
	running  tasks
	refusal  sync.Once

	waryUntil atomic.Int64 // a time on the clock
}

// newLocal gives nil if there is to be no local level.
func newLocal(g *Guard) *local {
	source, ok := g.backend.(trackable)
	if !ok || g.options.LocalBytes == 0 {
		return nil
	}
	return &local{guard: g, source: source, entries: newEntries(g.options.LocalBytes)}
}

// tracker gives nil until the key's primary has one that is up, and starts one if need be.
func (l *local) tracker(key string) *tracker {
	if !l.source.namesPrimaries() {
		return nil
	}
	fullKey := l.guard.fullKey(key)
	name := l.guard.backend.primary(fullKey)
	found, _ := l.trackers.Load(name)
	if old, ok := found.(*tracker); ok {
		if old.isUp() {
			return old
		}
		if at := old.retryAt.Load(); at == 0 || int64(clock()) < at {
			return nil
		}
		l.trackers.CompareAndDelete(name, old)
	}

	ctx, stop := context.WithCancel(l.guard.lifetime)
	t := &tracker{local: l, name: name, someKey: fullKey, stop: stop}
	t.origin.Store(new(origin))
	if _, another := l.trackers.LoadOrStore(name, t); another {
		stop()
		return nil
	}
	l.running.start(maxDuration, func() {
		pause := heartbeatInterval
		if err := t.run(ctx); replied(err, "") && !isTemporary(err) {
			pause = refusalPause
			l.refusal.Do(func() {
				l.guard.options.OnError(
					fmt.Errorf("cacheguard: the local level is off: the server refused tracking: %w", err))
			})
		}
		t.retryAt.Store(int64(clock() + pause))
	})
	return nil
}

// read sends CG.READ on the tracked connections, and waits for at most limit. A key that got no
// good reply has a nil one: the application's client knows best how to redirect, retry and fail.
func (l *local) read(ctx context.Context, keys []string, limit time.Duration) []any {
	type indexed struct {
		index int
		reply any
	}
	arrivals, awaited := make(chan indexed, len(keys)), 0
	for i, key := range keys {
		if t := l.tracker(key); t != nil && !l.isWary() && !l.guard.breaker(key).isOpen() {
			awaited++
			t.read(key, func(r result) { arrivals <- indexed{i, r.reply} })
		}
	}
	replies := make([]any, len(keys))
	timer := time.NewTimer(limit)
	defer timer.Stop()
	for range awaited {
		select {
		case got := <-arrivals:
			replies[got.index] = got.reply
		case <-timer.C:
			return replies
		case <-ctx.Done():
			return replies
		}
	}
	return replies
}

func (l *local) isWary() bool { return int64(clock()) < l.waryUntil.Load() }

func (l *local) noteRejection(a answer) {
	if a.status == statusReject {
		l.waryUntil.Store(int64(clock() + waryTime))
	}
}

// noteUntracked takes what the application's client has read. It may read the key again, to keep it.
func (l *local) noteUntracked(key string, r result) {
	a, _ := r.answer()
	l.noteRejection(a)
	if (a.status == statusHit || a.status == statusNull) && l.isWary() {
		if t := l.tracker(key); t != nil {
			t.read(key, func(result) {})
		}
	}
}

// afterWrite drops what a write of the guard's own may have changed, however that write fared.
func (l *local) afterWrite(ctx context.Context, keys, tags []string) {
	if l == nil {
		return
	}
	// Otherwise the next read could go to an old primary, which has missed this write.
	if found, ok := l.trackers.Load(""); ok && l.source.hidesPrimary() {
		if t := found.(*tracker); t.isUp() {
			ctx, cancel := context.WithTimeout(ctx, l.guard.options.BreakerTimeout)
			defer cancel()
			if t.checkPrimary(ctx) != nil {
				t.end()
			}
		}
	}
	for _, key := range keys {
		l.entries.dropKey(key)
	}
	if len(tags) > 0 {
		l.entries.dropTags(tags)
	}
}

// close comes after the end of the guard's lifetime, which ends the trackers.
func (l *local) close(ctx context.Context) {
	if l != nil {
		_ = l.running.wait(ctx) // they end by themselves in any case
	}
}

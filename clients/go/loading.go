package cacheguard

import (
	"context"
	"sync"
	"time"
)

// A reader that has its value waits this long for the fill, so that its next read is a hit.
const fillWait = time.Second

// loadNow loads for a reader that is waiting. A key with an old value keeps it if its load fails.
func (r *request) loadNow(leases []lease, outer *load) {
	g := r.guard
	l := newLoad(g, keysOf(leases), r.parent, leases[0].token, outer != nil && outer.hasSlot)
	returnPlace := outer.lendPlace()
	stopRenewing := g.keepRenewing(leases)
	rows, err := r.callLoader(r.loadCtx, l)

	if _, panicked := err.(*PanicError); panicked {
		r.fail(err)
	} else if err != nil {
		r.failUnlessFound(err, l.keys...)
	}
	giveVerdict := r.parent.expectVerdict()
	for _, key := range l.keys {
		if row, ok := rows[key]; ok && row.err != nil {
			r.failUnlessFound(row.err, key)
		} else if ok {
			row.outcome = &g.stats.Loads
			r.put(key, row.found)
		}
	}

	done := g.background.add(replyLimit)
	filled := g.workers.start(func() {
		defer done()
		defer returnPlace()
		l.awaitPlace()
		short := l.isShort()
		stopRenewing()
		stored := r.finish(r.loadCtx, leases, rows, short, err)
		if r.parent != nil {
			giveVerdict(r.anyIsShort(rows, stored, short))
		}
	})
	waitAtMost(min(fillWait, r.timeLeft()/2), filled)
}

func (r *request) failUnlessFound(err error, keys ...string) {
	if len(r.missing(keys...)) > 0 {
		r.fail(err)
	} else if r.loadCtx.Err() == nil {
		r.guard.options.OnError(err)
	}
}

// anyIsShort asks the server, since the policy or a HOLD may have given less than a second.
func (r *request) anyIsShort(rows map[string]row, stored map[string]bool, filledShort bool) bool {
	var cmds []command
	for key, row := range rows {
		if row.err != nil {
			continue
		}
		if filledShort || !stored[key] {
			return true
		}
		cmds = append(cmds, command{"CG.READ", key, r.args(key)})
	}
	for _, result := range r.guard.send(context.WithoutCancel(r.ctx), cmds, sending{}) {
		if a, err := result.answer(); err != nil || a.isShort() {
			return true
		}
	}
	return false
}

// refreshLater loads with the reader's values, and without its deadline or cancellation.
func (r *request) refreshLater(leases []lease) {
	g := r.guard
	if !g.refreshes.tryAcquire() {
		g.release(leases...)
		return
	}
	g.count(&g.stats.Refreshes)
	stopRenewing := g.keepRenewing(leases)
	var once sync.Once
	done := make(chan struct{})
	claim := func() (first bool) {
		once.Do(func() { first = true })
		return first
	}

	go g.options.RunRefresh(context.WithoutCancel(r.ctx), func(ctx context.Context) {
		if !claim() {
			return
		}
		defer close(done)
		l := newLoad(g, keysOf(leases), nil, leases[0].token, false)
		rows, err := r.callLoader(ctx, l)
		if err != nil {
			g.options.OnError(err)
		}
		for _, row := range rows {
			if row.err != nil {
				g.options.OnError(row.err)
			}
		}
		l.awaitPlace()
		short := l.isShort()
		stopRenewing()
		waitAtMost(replyLimit, start(func() { r.finish(ctx, leases, rows, short, err) }))
	})
	g.background.start(g.options.MaxLoad+replyLimit, func() {
		defer g.refreshes.release()
		waitAtMost(g.options.MaxLoad, done)
		if claim() { // RunRefresh has dropped it
			stopRenewing()
			g.release(leases...)
		}
	})
}

// finish ends the tokens as the loader's result says, and gives the keys that got a 1.
func (r *request) finish(
	ctx context.Context, leases []lease, rows map[string]row, short bool, err error,
) map[string]bool {
	share := sync.OnceFunc(func() {
		for _, l := range leases {
			if row, ok := rows[l.key]; ok && row.err == nil {
				r.guard.waiting.share(l.key, reply{answer: row.answer(), asked: l.asked})
			}
		}
	})
	defer share()
	defer time.AfterFunc(fillWait, share).Stop()

	return r.guard.end(context.WithoutCancel(ctx), leases, func(l lease) command {
		row, ok := rows[l.key]
		switch {
		case ok && row.err == nil:
			return l.fill(row, r.options.ttl, short)
		case wasCancelled(ctx, err) || wasCancelled(ctx, row.err):
			return l.command("CG.RELEASE")
		default:
			return l.command("CG.FAIL")
		}
	})
}

func (r row) answer() answer {
	if !r.exists {
		return answer{status: statusNull}
	}
	return answer{status: statusHit, value: r.data, hasValue: true}
}

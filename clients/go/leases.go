package cacheguard

import (
	"context"
	"time"
)

const (
	// The policy's LEASE is not known here, so the first renewal is early and each names its length.
	firstRenewal    = 200 * time.Millisecond
	renewalInterval = time.Second
	renewedLease    = 3 * time.Second
	// shortTTL is the freshness of what is built from a value that has no more than this.
	shortTTL = time.Second
	// replyLimit is how long Drain waits for a reply that no caller needs.
	replyLimit = 5 * time.Second
)

type lease struct {
	key, token string
	asked      uint64    // the event at which its CG.GET was sent
	age        []any     // the AGE of its fill, if it has one
	conn       *borrowed // the guard's own connection, if the lease is bound to one
}

func keysOf(leases []lease) []string {
	keys := make([]string, len(leases))
	for i, l := range leases {
		keys[i] = l.key
	}
	return keys
}

func (l lease) command(name string, args ...any) command {
	return command{name, l.key, append([]any{l.token}, args...)}
}

// keepRenewing renews the leases until MaxLoad, or until stop is called.
func (g *Guard) keepRenewing(leases []lease) (stop func()) {
	ctx, stop := context.WithTimeout(context.Background(), g.options.MaxLoad)
	end, _ := ctx.Deadline()
	go func() {
		for waitAtMost(firstRenewal, ctx.Done()); !isOver(ctx); waitAtMost(renewalInterval, ctx.Done()) {
			cmds := make([]command, len(leases))
			for i, l := range leases {
				cmds[i] = l.command("CG.RENEW", max(1, millis(min(renewedLease, time.Until(end)))))
			}
			// A 0 is no reason to stop: a void token still holds its place while the query runs.
			// The context is not ctx, whose end could close a connection that a lease is bound to.
			go g.send(context.Background(), cmds, sending{})
		}
	}()
	return stop
}

// release hands tokens back in the background, and closes the channel when it has.
func (g *Guard) release(leases ...lease) <-chan struct{} {
	return g.background.start(replyLimit, func() {
		g.end(context.Background(), leases, func(l lease) command { return l.command("CG.RELEASE") })
	})
}

// end sends each lease's last command, and gives the keys that got a 1. The first lease holds the
// place that the others are WITHIN, so it ends last.
func (g *Guard) end(ctx context.Context, leases []lease, how func(lease) command) map[string]bool {
	accepted := map[string]bool{}
	if len(leases) == 0 {
		return accepted
	}
	for _, some := range [][]lease{leases[1:], leases[:1]} {
		cmds := make([]command, len(some))
		for i, l := range some {
			cmds[i] = how(l)
		}
		for i, r := range g.send(ctx, cmds, sending{}) {
			l := some[i]
			accepted[l.key] = r.err == nil && r.reply == int64(1)
			isFill := cmds[i].name == "CG.FILL" || cmds[i].name == "CG.FILLNULL"
			if isFill && !accepted[l.key] {
				g.count(&g.stats.FillsRefused)
			}
			if r.err == nil {
				l.conn.giveBack()
				continue
			}
			g.options.OnError(r.err)
			if isFill && !isDown(r.err) {
				g.sendOne(ctx, l.command("CG.RELEASE"), sending{})
			}
			l.conn.close()
		}
	}
	return accepted
}

func (l lease) fill(r row, ttl time.Duration, short bool) command {
	name, args := "CG.FILLNULL", []any(nil)
	if r.exists {
		name, args = "CG.FILL", []any{r.data}
	}
	switch {
	case short && ttl > 0:
		args = append(args, "PX", millis(min(ttl, shortTTL)), "JITTER", 0)
	case short:
		args = append(args, "PX", millis(shortTTL), "JITTER", 0)
	case r.exists && ttl > 0:
		args = append(args, "PX", millis(ttl))
	}
	return l.command(name, appendTags(append(args, l.age...), r.tags)...)
}

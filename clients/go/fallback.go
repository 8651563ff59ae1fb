package cacheguard

import (
	"context"
	"sync"
	"time"

	"cacheguard/internal/outage"
	"cacheguard/internal/read"
	"cacheguard/internal/wait"
)

// The server's default BACKOFF.
const fallbackRetryAfter = 100 * time.Millisecond

// fallBack loads with no lease, while Redis is down or refuses writes.
func (r *reader) fallBack(keys []*read.Key) {
	g, byName, names := r.guard, map[string]*read.Key{}, []string(nil)
	for _, k := range keys {
		byName[k.Name], names = k, append(names, k.Name)
	}
	fallback := g.fallback.Join(names)
	defer fallback.Leave()
	for {
		var claim *outage.Load[row]
		if !r.untilDeadline(func(ctx context.Context) bool {
			claim = fallback.Next(ctx, r.outer != nil && r.outer.hasSlot, func(key string, shared row) {
				r.takeShared(byName[key], shared)
			})
			return claim != nil
		}) {
			return
		}
		if !r.loadInSlot(claim, byName) {
			return
		}
	}
}

func (r *reader) takeShared(k *read.Key, shared row) {
	var err error
	if shared.Exists && shared.err == nil {
		shared.Value, err = r.source.decode(shared.data)
	}
	switch {
	case shared.err != nil:
		r.rules.OthersLoadFailed(k, fallbackRetryAfter)
	case err != nil:
		r.rules.LoadFailed(k, err, true)
	default:
		r.rules.Loaded(k, shared.Answer, read.FellBack)
	}
}

// loadInSlot tells whether the loader has succeeded.
func (r *reader) loadInSlot(claim *outage.Load[row], byName map[string]*read.Key) (ok bool) {
	g, keys := r.guard, []*read.Key(nil)
	for _, name := range claim.Keys {
		keys = append(keys, byName[name])
	}
	l, returnPlace := r.newLoad(read.Action{Keys: keys}, r.parent), r.outer.lendPlace()
	if l.hasSlot = g.options.FallbackLoads > 0; l.hasSlot {
		l.turns = make(wait.Semaphore, 1)
	}
	var once sync.Once
	end := func(rows map[string]row, private bool) {
		once.Do(func() {
			claim.End(rows, private)
			go func() {
				l.awaitInner()
				claim.FreeSlot()
				returnPlace()
			}()
		})
	}
	defer time.AfterFunc(g.options.MaxLoad, func() { end(nil, false) }).Stop()

	r.loadInCaller(l, keys, read.FellBack, func(result loaded) {
		rows := map[string]row{}
		for i, row := range result.rows {
			// After a cancelled load, another reader loads.
			if keys[i].Short, row.Short = true, true; row.err == nil || !result.wasCancelled(row.err) {
				rows[l.keys[i]] = row
			}
		}
		ok = result.err == nil
		end(rows, result.passes || !r.viewBegan.IsZero())
	})
	return ok
}

package cacheguard

import (
	"context"
	"time"
)

// A firstLook is what a read of one key has learned before it is set up to load or wait, which most
// reads never need.
type firstLook struct {
	deadline time.Time
	result   result // of its CG.READ
}

// getHit is all of a read that finds a value or a null that is fresh. For any other, done is false,
// and look is nil if nothing was sent.
func (c *Cache[T]) getHit(
	ctx context.Context, key string, options *callOptions,
) (value T, done bool, look *firstLook, err error) {
	g := c.guard
	if g.closing.Load() || ctx.Err() != nil || currentLoad(ctx) != nil {
		return value, false, nil, nil
	}
	if g.local != nil && options.mayBeLocal(key) {
		if e := g.local.entries.get(key); e != nil {
			if !e.exists {
				g.localNulls.Inc()
				return value, true, nil, ErrNotFound
			}
			if value, err = unmarshal(c.codec.Unmarshal, e.value); err == nil {
				g.localValues.Inc()
				return value, true, nil, nil
			}
		}
	}

	look = g.lookFirst(ctx, key, options)
	switch a, _ := look.result.answer(); a.status {
	case statusNull:
		g.count(&g.stats.Nulls)
		return *new(T), true, nil, ErrNotFound
	case statusHit:
		if value, err = unmarshal(c.codec.Unmarshal, a.value); err == nil {
			g.count(&g.stats.Hits)
			return value, true, nil, nil
		}
	}
	return value, false, look, nil
}

func (g *Guard) lookFirst(ctx context.Context, key string, options *callOptions) *firstLook {
	now := time.Now()
	deadline, isContexts := g.deadline(ctx, options, now)
	cmds := []command{{"CG.READ", key, options.gateArgs(key)}}
	if g.local == nil || len(cmds[0].args) > 0 {
		if r, answered := g.readInPlace(ctx, cmds[0], now, deadline); answered {
			return &firstLook{deadline, r}
		}
	}
	if !isContexts {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	how := sending{replicaWillDo: true, silence: g.silence(time.Until(deadline)), leave: true}
	return &firstLook{deadline, g.sendReads(ctx, cmds, how)[0]}
}

// readInPlace saves the two switches to and from another goroutine. It does so only if the client
// is sure to return in time by itself, and if it heeds contexts or this one cannot be cancelled.
func (g *Guard) readInPlace(
	ctx context.Context, cmd command, now, deadline time.Time,
) (r result, answered bool) {
	overrun, limited := g.backend.overrun()
	b, limit := g.breaker(cmd.key), deadline.Sub(now)
	if b != nil {
		limit = g.silence(limit)
	}
	onReplica := b != nil && readsReplicas(g.backend) && b.trustsReplicas()
	if onReplica {
		limit /= 2
	}
	if !limited || limit <= overrun || (overrun > 0 && ctx.Done() != nil) || b.isOpen() {
		return r, false
	}
	attempt, cancel := context.WithDeadline(ctx, now.Add(limit-overrun))
	defer cancel()
	cmd.key = g.fullKey(cmd.key)
	r = g.backend.do(attempt, []command{cmd}, b == nil || onReplica)[0]
	switch {
	case onReplica && isOver(attempt) && !isOver(ctx):
		b.avoidReplicas()
	case r.err == nil || !isOver(attempt):
		b.note(r.err)
		return result{r.reply, explain(r.err)}, true
	case ctx.Err() != nil || !time.Now().Before(deadline):
		return r, true
	case b != nil && b.openIfSilent(limit) <= 0:
		return result{err: errServerDown}, true
	}
	return r, false
}

// sendReads uses the tracked connections for those CG.READs that have no options: no caller, no
// signature, and not the META of a nested read.
func (g *Guard) sendReads(ctx context.Context, cmds []command, how sending) []result {
	if g.local == nil {
		return g.send(ctx, cmds, how)
	}
	var keys []string
	for _, cmd := range cmds {
		if len(cmd.args) == 0 {
			keys = append(keys, cmd.key)
		}
	}
	// If only the tracked connection is silent, there is time left for the application's client.
	deadline, _ := ctx.Deadline()
	limit := time.Until(deadline) / 2
	if g.options.FallbackLoads > 0 {
		limit = how.silence / 2
	}
	replies := g.local.read(ctx, keys, limit)

	results := make([]result, len(cmds))
	var others []command
	var indexes []int
	for i, cmd := range cmds {
		if len(cmd.args) == 0 {
			results[i].reply, replies = replies[0], replies[1:]
		}
		if results[i].reply == nil {
			others, indexes = append(others, cmd), append(indexes, i)
		}
	}
	for n, r := range g.send(ctx, others, how) {
		results[indexes[n]] = r
		if len(others[n].args) == 0 {
			g.local.noteUntracked(others[n].key, r)
		}
	}
	return results
}

// silence is how long a read bears with a silent server. Half of its time is left for the fallback.
func (g *Guard) silence(timeLeft time.Duration) time.Duration {
	return max(1, min(g.options.BreakerTimeout, timeLeft/2))
}

package cacheguard

import (
	"context"
	"sync"
	"time"
)

// sending says how commands are sent.
type sending struct {
	replicaWillDo bool
	// silence, if set and if the guard has breakers, is how long the primary may give no reply.
	silence time.Duration
	// leave makes send return when the context ends, which go-redis does not do by default.
	leave bool
	// late gets the results that come after send has given up.
	late func(command, result)
}

func (g *Guard) fullKey(key string) string { return g.options.KeyPrefix + key }

func (g *Guard) sendOne(ctx context.Context, cmd command, how sending) result {
	return g.send(ctx, []command{cmd}, how)[0]
}

// send uses the application's client, with one pipeline for each primary, so that a primary that is
// down holds up only its own keys. The commands' keys have no prefix yet.
func (g *Guard) send(ctx context.Context, cmds []command, how sending) []result {
	if len(cmds) == 1 {
		return g.sendToPrimary(ctx, cmds, how)
	}
	indexes := map[string][]int{}
	for i, cmd := range cmds {
		primary := g.backend.primary(g.fullKey(cmd.key))
		indexes[primary] = append(indexes[primary], i)
	}
	results := make([]result, len(cmds))
	var wg sync.WaitGroup
	for _, group := range indexes {
		wg.Add(1)
		go func() {
			defer wg.Done()
			some := make([]command, len(group))
			for n, i := range group {
				some[n] = cmds[i]
			}
			for n, r := range g.sendToPrimary(ctx, some, how) {
				results[group[n]] = r
			}
		}()
	}
	wg.Wait()
	return results
}

func (g *Guard) sendToPrimary(ctx context.Context, cmds []command, how sending) []result {
	do := func() []result {
		prefixed := make([]command, len(cmds))
		for i, cmd := range cmds {
			prefixed[i] = command{cmd.name, g.fullKey(cmd.key), cmd.args}
		}
		results := g.backend.do(ctx, prefixed, how.replicaWillDo)
		for i := range results {
			results[i].err = explain(results[i].err)
		}
		return results
	}
	var b *breaker
	if how.silence > 0 {
		b = g.breaker(cmds[0].key)
	}
	if b == nil && !how.leave {
		return do()
	}
	if b.isOpen() {
		g.probe(b, cmds[0].key)
		return failAll(len(cmds), errServerDown)
	}
	if b != nil && how.replicaWillDo && readsReplicas(g.backend) {
		if results, answered := g.tryReplicas(ctx, b, cmds, how.silence/2); answered {
			return results
		}
		how.replicaWillDo = false
	}

	replies := make(chan []result)
	gaveUp := make(chan struct{})
	g.workers.run(func() {
		results := do()
		select {
		case replies <- results:
		case <-gaveUp:
			for i := 0; how.late != nil && i < len(cmds); i++ {
				how.late(cmds[i], results[i])
			}
		}
	})
	results, err := b.await(ctx, replies, how.silence)
	if err != nil {
		close(gaveUp)
		return failAll(len(cmds), err)
	}
	return results
}

// tryReplicas opens no breaker, since a replica's silence says nothing of its primary.
func (g *Guard) tryReplicas(
	ctx context.Context, b *breaker, cmds []command, silence time.Duration,
) (results []result, answered bool) {
	if !b.trustsReplicas() {
		return nil, false
	}
	attempt, cancel := context.WithTimeout(ctx, silence)
	defer cancel()
	results = g.sendToPrimary(attempt, cmds, sending{replicaWillDo: true, leave: true})
	if isOver(ctx) || (!isOver(attempt) && !isDown(results[0].err)) {
		return results, true
	}
	b.avoidReplicas()
	return nil, false
}

package cacheguard

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	invalidationConnections = 2
	tagsPerCall             = 10_000
	maxQueued               = 10_000
	retryInterval           = 500 * time.Millisecond
	// On a cluster, CG.INVALIDATE takes 2 s to say that a node has not confirmed.
	retryTimeout = 3 * time.Second
)

// An Invalidation says what [Guard.Invalidate] drops, and how.
type Invalidation struct {
	Keys []string
	Tags []string
	// Soft lets readers keep the old value while one refreshes, where the policy has a STALE window.
	Soft bool
	// Hold covers a lagging database replica: what is loaded within it is fresh only until it ends.
	Hold time.Duration
}

// Invalidate drops keys, and the values with any of the tags. Call it after the database has
// committed. If Redis cannot take it now, it fails, and is also sent again until it lands.
func (g *Guard) Invalidate(ctx context.Context, what Invalidation) error {
	if what.Hold < 0 || what.Hold > maxDuration {
		return fmt.Errorf("cacheguard: Hold must be from 0 to 36,500 days, not %v", what.Hold)
	}
	if err := checkTags(what.Tags); err != nil {
		return err
	}
	var args []any
	if what.Soft {
		args = append(args, "SOFT")
	}
	if what.Hold > 0 {
		args = append(args, "HOLD", millis(what.Hold))
	}
	var cmds []command
	for _, key := range what.Keys {
		cmds = append(cmds, command{"CG.DEL", key, args})
	}
	for i := 0; i < len(what.Tags); i += tagsPerCall {
		tags := what.Tags[i:min(i+tagsPerCall, len(what.Tags))]
		cmds = append(cmds, command{name: "CG.INVALIDATE", args: appendTags(slices.Clone(args), tags)})
	}
	return g.write(ctx, &noOptions, func(ctx context.Context) error {
		defer g.local.afterWrite(ctx, what.Keys, what.Tags)
		return g.invalidations.send(ctx, cmds)
	})
}

// Admit says that a row was inserted: its id joins the allow-list, and its key is dropped. Call it
// before the commit and after it. It is retried as [Guard.Invalidate] is.
func (g *Guard) Admit(ctx context.Context, key string) error {
	cmds := []command{{name: "CG.ADMIT", key: key}}
	return g.write(ctx, &noOptions, func(ctx context.Context) error {
		defer g.local.afterWrite(ctx, []string{key}, nil)
		return g.invalidations.send(ctx, cmds)
	})
}

// invalidations sends them, and sends again those that fail.
type invalidations struct {
	guard       *Guard
	connections *connections
	retrying    sync.Mutex

	mu     sync.Mutex
	queue  map[string]queued // by the command's text, so that none is queued twice
	timer  *time.Timer
	closed bool
}

type queued struct {
	command
	failed uint64 // the event at which it last failed for a caller
}

// send tries each command, queues those that may work later, and returns the first error.
func (v *invalidations) send(ctx context.Context, cmds []command) error {
	errs := v.attempt(ctx, cmds, v.guard.options.BreakerTimeout)
	lost := 0
	v.mu.Lock()
	for i, cmd := range cmds {
		if !isTemporary(errs[i]) {
			continue
		}
		id := fmt.Sprintf("%#v", cmd)
		if _, known := v.queue[id]; v.closed || (!known && len(v.queue) >= maxQueued) {
			lost++
		} else {
			v.queue[id] = queued{cmd, nextEvent()}
		}
	}
	v.schedule()
	v.mu.Unlock()
	v.reportLost(lost, "the queue of retries is full or closed")
	return cmp.Or(errs...)
}

// attempt gives each command's error.
func (v *invalidations) attempt(ctx context.Context, cmds []command, silence time.Duration) []error {
	errs := make([]error, len(cmds))
	var keyed []command
	var indexes []int
	for i, cmd := range cmds {
		if cmd.name != "CG.INVALIDATE" {
			keyed, indexes = append(keyed, cmd), append(indexes, i)
		}
	}
	// Keys first, or a value that a tag has dropped could be rebuilt from one of them.
	for n, r := range v.guard.send(ctx, keyed, sending{silence: silence, leave: true}) {
		errs[indexes[n]] = r.err
	}
	var wg sync.WaitGroup
	for i, cmd := range cmds {
		if cmd.name == "CG.INVALIDATE" {
			wg.Add(1)
			go func() {
				defer wg.Done()
				errs[i] = v.sendTags(ctx, cmd)
			}()
		}
	}
	wg.Wait()
	return errs
}

func (v *invalidations) sendTags(ctx context.Context, cmd command) error {
	// Any primary takes the call. A random one lets a retry get past one that has died.
	anyKey := v.guard.fullKey(strconv.Itoa(rand.Int()))
	sent := make(chan error, 1)
	go func() { // finding the primary may not heed the context
		for hasAsked := false; ; {
			conn, err := v.connections.borrow(ctx, anyKey, true)
			if err != nil {
				sent <- err
				return
			}
			err = conn.do(ctx, append([]any{cmd.name}, cmd.args...)).err
			conn.giveBack()
			if replied(err, "READONLY") && !hasAsked {
				// A write that changes nothing. The client learns from it where the key's primary is.
				v.guard.backend.do(ctx, []command{{"CG.RELEASE", anyKey, []any{strings.Repeat("0", 32)}}}, false)
				hasAsked = true
				continue
			}
			if wasStale := conn.reused && (isDown(err) || refusesWrites(err)); !wasStale || isOver(ctx) {
				sent <- err
				return
			}
		}
	}()
	select {
	case err := <-sent:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// schedule needs the lock.
func (v *invalidations) schedule() {
	if v.timer != nil || v.closed || len(v.queue) == 0 {
		return
	}
	v.timer = time.AfterFunc(retryInterval, func() {
		v.retry()
		v.mu.Lock()
		defer v.mu.Unlock()
		v.timer = nil
		v.schedule()
	})
}

func (v *invalidations) retry() {
	v.retrying.Lock()
	defer v.retrying.Unlock()
	v.mu.Lock()
	began := nextEvent()
	var ids []string
	for id := range v.queue {
		ids = append(ids, id)
	}
	slices.SortFunc(ids, func(a, b string) int { return cmp.Compare(v.queue[a].failed, v.queue[b].failed) })
	cmds := make([]command, len(ids))
	for i, id := range ids {
		cmds[i] = v.queue[id].command
	}
	v.mu.Unlock()

	ctx, cancel := context.WithTimeout(v.guard.lifetime, retryTimeout)
	defer cancel()
	for i, err := range v.attempt(ctx, cmds, 0) {
		if isTemporary(err) {
			continue
		}
		if err != nil {
			v.guard.options.OnError(err)
		}
		v.mu.Lock()
		// If it has failed again meanwhile, this attempt may have come before that caller's write.
		if v.queue[ids[i]].failed < began {
			delete(v.queue, ids[i])
		}
		v.mu.Unlock()
	}
}

// close tries once more, and reports what is left.
func (v *invalidations) close(ctx context.Context) {
	v.mu.Lock()
	v.closed = true
	if v.timer != nil {
		v.timer.Stop()
	}
	v.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, retryTimeout)
	defer cancel()
	select {
	case <-start(v.retry):
	case <-ctx.Done():
	}
	v.mu.Lock()
	lost := len(v.queue)
	clear(v.queue)
	v.mu.Unlock()
	v.reportLost(lost, "the guard was closed")
	v.connections.close()
}

func (v *invalidations) reportLost(count int, why string) {
	if count > 0 {
		v.guard.options.OnError(fmt.Errorf("cacheguard: %d invalidations were lost: %s", count, why))
	}
}

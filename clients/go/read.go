package cacheguard

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// While another reader deletes an undecodable value: a second in all, and then this one does.
const (
	undecodablePause  = 20 * time.Millisecond
	undecodablePauses = 50
)

// A readLoop looks a request's keys up, loads those that fall to it, and waits for the rest.
type readLoop struct {
	*request
	leases []lease // the tokens in hand; the first holds the place
	busy   []busyKey
	// offline are the keys whose primary is down or refuses writes.
	offline []string
	// spare are the values that came with ask, which serve if CG.GET is impossible.
	spare map[string]answer
	// undecodable is how often each key has given a value that cannot be decoded.
	undecodable map[string]int
	deleted     map[string]bool
}

type busyKey struct {
	key   string
	pause time.Duration
}

func newReadLoop(r *request) *readLoop {
	return &readLoop{
		request: r, spare: map[string]answer{}, undecodable: map[string]int{}, deleted: map[string]bool{},
	}
}

func (r *readLoop) run() {
	if isOver(r.ctx) {
		return
	}
	keys := r.lookUp()
	if len(keys) == 0 {
		return
	}
	// The turn comes before any token. Otherwise the read that has the turn could need a key whose
	// token is held by one that waits for the turn.
	if outer := r.outer(); outer != nil {
		if outer.turns.acquire(r.ctx) != nil {
			return
		}
		defer outer.turns.release()
	}
	for {
		r.round(keys)
		if keys = r.missing(keys...); len(keys) == 0 || r.hasFailed() || isOver(r.ctx) {
			return
		}
		if slices.ContainsFunc(keys, func(key string) bool { return r.undecodable[key] > 1 }) {
			waitAtMost(undecodablePause, r.ctx.Done())
		}
	}
}

// lookUp gives the keys that need more than CG.READ.
func (r *readLoop) lookUp() (keys []string) {
	var cmds []command
	for _, key := range r.keys {
		if r.look != nil || !r.findLocally(key) {
			cmds = append(cmds, command{"CG.READ", key, r.args(key)})
		}
	}
	var results []result
	if r.look != nil {
		results = []result{r.look.result}
	} else {
		results = r.guard.sendReads(r.ctx, cmds, sending{replicaWillDo: r.parent == nil, silence: r.silence})
	}
	for i, result := range results {
		key := cmds[i].key
		a, err := result.answer()
		switch {
		case err != nil:
			r.takeError(key, err)
		case a.status != statusAsk:
			r.take(key, reply{answer: a})
		case a.hasValue:
			r.spare[key] = a
		}
		if a.status == statusAsk || r.undecodable[key] > 0 || (err != nil && r.canFallBack(err)) {
			keys = append(keys, key)
		}
	}
	return keys
}

func (r *readLoop) findLocally(key string) bool {
	g := r.guard
	if g.local == nil || r.parent != nil || !r.options.mayBeLocal(key) {
		return false
	}
	e := g.local.entries.get(key)
	if e == nil {
		return false
	}
	f, err := r.decode(e.value, e.exists)
	if err != nil {
		return false // the server's copy fails too, and is then replaced
	}
	f.local = true
	r.put(key, f)
	return true
}

func (r *readLoop) round(keys []string) {
	outer := r.outer()
	online := func(except ...string) []string {
		except = append(except, r.offline...)
		return slices.DeleteFunc(r.missing(keys...), func(key string) bool {
			return slices.Contains(except, key)
		})
	}
	r.busy = nil
	r.askAll(online())
	if len(r.busy) > 0 && !r.hasColdLease() && len(r.offline) == 0 && !r.hasFailed() {
		first := r.busy[0]
		r.useLeases(outer)
		r.wait(first)
		if r.busy = nil; len(r.leases) > 0 {
			r.askAll(online(first.key))
		}
	}
	r.useLeases(outer)
	if len(r.offline) > 0 {
		r.guard.fallback.read(r.request, r.offline)
		r.offline = nil
	}
}

func (r *readLoop) hasColdLease() bool { return len(r.missing(keysOf(r.leases)...)) > 0 }

// useLeases takes the load that enclosed this read when it asked for the tokens.
func (r *readLoop) useLeases(outer *load) {
	switch {
	case len(r.leases) == 0:
	case isOver(r.ctx) || (outer != nil && outer.ended.Load()):
		waitAtMost(replyLimit, r.guard.release(r.leases...))
	// In the background, a nested refresh would run on in a place that is no longer its own.
	case r.guard.options.BackgroundRefresh && outer == nil && !r.hasColdLease():
		r.refreshLater(r.leases)
	default:
		r.loadNow(r.leases, outer)
	}
	r.leases = nil
}

// askAll sends CG.GET for each key, so that all the tokens in hand share one place.
func (r *readLoop) askAll(keys []string) {
	if len(keys) > 0 && len(r.leases) == 0 {
		r.ask(keys[:1])
		keys = keys[1:]
	}
	var anchor string
	if len(r.leases) > 0 {
		anchor = r.leases[0].token
	}
	r.ask(keys)

	// These took a place each, since the first key gave no token, or one under no ceiling.
	var placed, others []lease
	for _, l := range r.leases {
		if ceilings(l.token) > ceilings(anchor) {
			placed = append(placed, l)
		} else {
			others = append(others, l)
		}
	}
	if len(placed) == 0 {
		return
	}
	r.leases = append([]lease{placed[0]}, others...)
	again := keysOf(placed[1:])
	for _, b := range r.busy {
		again = append(again, b.key)
	}
	waitAtMost(r.silence, r.guard.release(placed[1:]...))
	r.busy = nil
	r.ask(again)
}

func (r *readLoop) ask(keys []string) {
	if len(keys) == 0 || isOver(r.ctx) {
		return
	}
	cmds := make([]command, len(keys))
	for i, key := range keys {
		// BOUND frees the lease if the connection drops, so a resent CG.GET is granted it again.
		args := append(r.getArgs(key), "BOUND")
		if r.undecodable[key] > 0 {
			args = append(args, "REFRESH")
		}
		cmds[i] = command{"CG.GET", key, args}
	}
	how := sending{silence: r.silence, late: func(cmd command, late result) {
		if a, _ := late.answer(); a.hasToken() {
			r.guard.release(lease{key: cmd.key, token: a.detail})
		}
	}}
	asked := nextEvent()
	// The reply is never abandoned, since it may have a token.
	for i, result := range r.guard.send(context.WithoutCancel(r.ctx), cmds, how) {
		if a, err := result.answer(); err != nil {
			r.takeError(keys[i], err)
		} else {
			r.take(keys[i], reply{answer: a, asked: asked})
		}
	}
}

func (r *readLoop) getArgs(key string) []any {
	if len(r.leases) > 0 {
		return append(r.args(key), "WITHIN", r.leases[0].token)
	}
	if outer := r.outer(); outer != nil && outer.token != "" {
		return append(r.args(key), "WITHIN", outer.token)
	}
	return r.args(key)
}

func (r *readLoop) wait(b busyKey) {
	if r.guard.lifetime.Err() != nil {
		r.fail(ErrClosed)
		return
	}
	if isOver(r.ctx) {
		return
	}
	deadline, _ := r.ctx.Deadline()
	w := &waiter{r.arrived, deadline, r.getArgs(b.key), make(chan *reply, 1)}
	var got *reply
	if r.parent == nil {
		got = r.guard.waiting.wait(r.ctx, b.key, w)
	} else {
		got = r.guard.waiting.waitAlone(r.ctx, b.key, w, b.pause)
	}
	if got != nil {
		r.take(b.key, *got)
	}
}

// take acts on a reply.
func (r *readLoop) take(key string, got reply) {
	g := r.guard
	var leases []lease
	if got.hasToken() {
		leases = []lease{{key, got.detail, got.asked, ageArgs(r.viewBegan), got.conn}}
	}
	switch got.status {
	case statusLoad:
	case statusBusy:
		r.busy = append(r.busy, busyKey{key, got.pause()})
	case statusFailed:
		g.count(&g.stats.Failed)
		r.fail(&LoadFailedError{key, got.pause()})
	case statusReject:
		r.put(key, found{rejected: &RejectedError{key, got.detail}, outcome: &g.stats.Rejected})
	case statusHit, statusNull, statusStale, statusRefresh:
		if err := r.accept(key, got.answer); err != nil {
			r.takeUndecodable(key, err, leases)
			return
		}
		if r.undecodable[key] > 0 && got.hasToken() {
			// Another reader has replaced the value that this one asked to refresh.
			g.release(leases...)
			leases = nil
		}
	default:
		r.fail(fmt.Errorf("cacheguard: unexpected status %q", got.status))
	}
	r.leases = append(r.leases, leases...)
	delete(r.undecodable, key)
}

// accept returns the codec's error.
func (r *readLoop) accept(key string, a answer) error {
	f, err := r.decode(a.value, a.hasValue)
	if err != nil {
		return err
	}
	stats := &r.guard.stats
	f.outcome, f.tags, f.short = &stats.Stale, a.tags, a.isShort()
	switch a.status {
	case statusHit:
		f.outcome = &stats.Hits
	case statusNull:
		f.outcome = &stats.Nulls
	}
	r.put(key, f)
	return nil
}

// takeUndecodable lets only the reader that REFRESH gives a token delete the value.
func (r *readLoop) takeUndecodable(key string, cause error, leases []lease) {
	g := r.guard
	err := fmt.Errorf("cacheguard: the cached value of %q cannot be decoded: %w", key, cause)
	delete(r.spare, key)
	r.undecodable[key]++
	if r.deleted[key] {
		r.fail(err)
	} else if len(leases) > 0 || r.undecodable[key] > undecodablePauses {
		delete(r.undecodable, key)
		r.deleted[key] = true
		g.count(&g.stats.DecodeErrors)
		g.options.OnError(err)
		del := command{name: "CG.DEL", key: key}
		if err := g.sendOne(r.ctx, del, sending{silence: r.silence}).err; err != nil {
			r.takeError(key, err)
		}
	}
	if len(leases) > 0 {
		waitAtMost(r.silence, g.release(leases...))
	}
}

func (r *readLoop) canFallBack(err error) bool {
	return refusesWrites(err) || (r.guard.options.FallbackLoads > 0 && isDown(err))
}

func (r *readLoop) takeError(key string, err error) {
	if !r.canFallBack(err) {
		r.fail(err)
		return
	}
	if spare, ok := r.spare[key]; ok {
		if err = r.accept(key, spare); err == nil {
			return
		}
		r.guard.options.OnError(err)
	}
	r.offline = append(r.offline, key)
}

package cacheguard

import (
	"cmp"
	"context"
	"time"

	"cacheguard/internal/batching"
	"cacheguard/internal/inbox"
	"cacheguard/internal/local"
	"cacheguard/internal/protocol"
	"cacheguard/internal/read"
	"cacheguard/internal/wait"
)

const (
	longestWait = time.Hour
	// After a redirection, a cluster client needs a moment to learn which primary has the key.
	newSlotsPause = 300 * time.Millisecond
)

// A source is a loader and a codec, without their type.
type source interface {
	// load gives an encoded row for each key.
	load(ctx context.Context, keys []string) ([]row, error)
	decode(data string) (any, error)
}

// A reader does, in its caller's goroutine, what the rules of a read ask for.
type reader struct {
	rules   read.Read
	guard   *Guard
	source  source
	options *callOptions

	ctx       context.Context // as the caller gave it, and as the loader gets it
	deadline  time.Time       // moves on by the time that the loader takes
	silence   time.Duration
	viewBegan time.Time // zero with no age

	parent *load // the load whose loader makes this read, of any guard
	outer  *load // the nearest one of this guard that still waits for it
	// notesMiss is true until the first reply of a read that counts toward a run of misses.
	notesMiss bool
	panicked  *PanicError
}

// read gives every key an outcome, or fails.
func (g *Guard) read(ctx context.Context, keys []string, src source, options *callOptions) ([]read.Key, error) {
	parent, now := currentLoad(ctx), time.Now()
	if err := cmp.Or(g.checkOpen(ctx), parent.checkRecursion(g, keys)); err != nil {
		return nil, err
	}
	r := &reader{
		guard: g, source: src, options: options, ctx: ctx, deadline: g.deadline(ctx, options, now),
		viewBegan: viewOf(ctx, options.viewBegan), parent: parent, outer: parent.nearest(g),
		notesMiss: len(keys) == 1 && parent == nil,
	}
	// Half of the time is left for the fallback.
	r.silence = max(1, min(g.options.BreakerTimeout, r.deadline.Sub(now)/2))
	r.rules.Begin(read.Config{
		Decode: src.decode, Cluster: g.isCluster, Nested: r.outer != nil,
		BackgroundRefresh: g.options.BackgroundRefresh,
	}, keys)
	for i := 0; len(keys) > 1 && i < len(keys); i++ { // a lone key was looked for already
		if k := &r.rules.Keys[i]; r.mayKeep(k.Name) {
			if e := g.local.Get(k.Name); e != nil {
				r.rules.FoundLocally(k, e.Value, e.Exists)
			}
		}
	}
	if r.notesMiss && g.misses.AreMany() {
		r.rules.SkipLook()
	}
	r.run()
	return r.rules.Keys, r.conclude()
}

func (r *reader) run() {
	g := r.guard
	for {
		if r.outer != nil && r.outer.ended.Load() {
			r.outer = nil
			r.rules.Unnest()
		}
		switch action := r.rules.Next(r.isGone()); action.Kind {
		case read.Done:
			return
		case read.Look:
			r.look(action.Keys)
		case read.TakeTurn:
			if turns := r.outer.turns; r.untilDeadline(turns.Acquire) {
				defer turns.Release()
			}
		case read.Ask:
			r.ask(action)
		case read.Wait:
			r.wait(action.Keys[0])
		case read.Pause:
			wait.Pause(r.ctx, min(action.Pause, time.Until(r.deadline)))
		case read.Delete:
			r.delete(action.Keys)
		case read.Release:
			g.release(r.ctx, action.Leases, r.silence)
		case read.Load:
			r.loadNow(action)
		case read.Refresh:
			r.refreshLater(action)
		case read.FallBack:
			r.fallBack(action.Keys)
		}
	}
}

// conclude counts the outcomes, and gives the read's error.
func (r *reader) conclude() (err error) {
	g, unanswered := r.guard, false
	for i := range r.rules.Keys {
		k := &r.rules.Keys[i]
		if k.Outcome == read.None {
			unanswered = true
		} else {
			g.count(r.ctx, k.Name, k.Outcome)
		}
		if err = cmp.Or(err, k.Err); err == nil && k.Outcome == read.Failed {
			err = &LoadFailedError{k.Name, k.RetryAfter}
		}
		if r.parent != nil {
			// Its given tags in any case, since the outer value may be built from a rejection or a failure.
			r.parent.inherit(append(r.options.tagsOf(k.Name), k.Tags...), k.Short)
		}
	}
	switch {
	case r.panicked != nil:
		panic(r.panicked)
	case r.ctx.Err() == context.Canceled || (unanswered && r.isOver()):
		err = g.whyOver(r.ctx)
	case unanswered && err == nil:
		err = ErrClosed
	}
	for i := 0; err == ErrDeadline && i < len(r.rules.Keys); i++ {
		if k := &r.rules.Keys[i]; k.Outcome == read.None {
			g.observeRead(r.ctx, k.Name, OutcomeDeadline)
		}
	}
	return err
}

func (r *reader) isOver() bool { return time.Until(r.deadline) <= 0 || wait.IsOver(r.ctx) }

func (r *reader) isGone() bool {
	return r.panicked != nil || r.isOver() || (r.guard.closing.Load() && r.guard.lifetime.Err() != nil)
}

func (r *reader) untilDeadline(block func(context.Context) bool) bool {
	ctx, cancel := context.WithDeadline(r.ctx, r.deadline)
	defer cancel()
	return block(ctx)
}

// mayKeep is false for a read that the server must check, or whose outer load needs its freshness.
func (r *reader) mayKeep(key string) bool {
	return r.guard.local != nil && r.parent == nil && r.options.mayBeLocal(key)
}

// A question is a CG.READ or a CG.GET.
type question struct {
	protocol.Command
	key     *read.Key
	request int64 // 0 for CG.READ
	keeps   bool
	mark    local.Mark
}

// command has the options that the server's gates need.
func (r *reader) command(name any, key string) protocol.Words {
	return protocol.New(name, r.guard.fullKey(key)).
		WithText("CALLER", r.options.caller).WithText("SIG", r.options.signatureOf(key))
}

// prepare gives a question the options that both commands share.
func (r *reader) prepare(q *question, k *read.Key, name any, request int64) {
	g := r.guard
	*q = question{key: k, request: request, keeps: r.mayKeep(k.Name)}
	if q.Words = r.command(name, k.Name); q.keeps || request != 0 {
		q.Words = q.Words.With("INBOX", g.inbox.Name)
	} else if r.parent != nil {
		q.Words = q.Words.With("META")
	}
	if q.keeps {
		q.Words, q.mark = q.Words.WithMillis("KEEP", g.options.LocalTTL), g.local.Mark(k.Name)
	}
}

func (r *reader) prepareGet(q *question, k *read.Key, request int64, within read.Lease) {
	r.prepare(q, k, "CG.GET", request)
	if within.Token == "" && r.outer != nil {
		within.Token = r.outer.token
	}
	if q.Words = q.Words.With("REQUEST", request).WithText("WITHIN", within.Token); k.WantsRefresh() {
		q.Words = q.Words.With("REFRESH")
	}
}

func (r *reader) send(lane batching.Lane, questions []question) {
	cmds := make([]*protocol.Command, 0, 1)
	for i := range questions {
		cmds = append(cmds, &questions[i].Command)
	}
	r.guard.sender.Send(r.ctx, batching.How{Lane: lane, Deadline: r.deadline, Silence: r.silence}, cmds...)
}

func (r *reader) look(keys []*read.Key) {
	questions, lane := make([]question, len(keys)), batching.ReplicaReads
	for i, k := range keys {
		if r.prepare(&questions[i], k, "CG.READ", 0); questions[i].keeps || r.parent != nil {
			lane = batching.Reads
		}
	}
	r.send(lane, questions)
	for i := range questions {
		r.take(&questions[i])
	}
}

func (r *reader) ask(action read.Action) {
	questions, first := make([]question, len(action.Keys)), r.guard.inbox.Open(len(action.Keys), nil)
	for i, k := range action.Keys {
		r.prepareGet(&questions[i], k, first+int64(i), action.Within)
		questions[i].Words = questions[i].Words.With("LOAD", first)
	}
	r.send(batching.Writes, questions)
	for i := range questions {
		r.take(&questions[i])
	}
}

// wait sends one request until it is answered. Sending it again keeps its rank in the server.
func (r *reader) wait(k *read.Key) {
	g, answers, questions := r.guard, make(chan protocol.Result, 1), make([]question, 1)
	q, request := &questions[0], g.inbox.Open(1, answers)
	for hasWaited := false; ; hasWaited = true {
		r.prepareGet(q, k, request, read.Lease{})
		q.Words = q.Words.WithMillis("WAIT", max(1, min(time.Until(r.deadline), longestWait)))
		r.send(batching.Writes, questions)
		reply, _ := q.Reply()
		if reply.Status != protocol.Queued {
			break
		}
		if r.noteMiss(reply); !hasWaited {
			g.counters.waits.Inc()
		}
		if r.untilDeadline(func(ctx context.Context) (came bool) {
			q.Result, came = g.inbox.Await(ctx, g.inbox.Epoch(reply.Epoch, g.fullKey(k.Name)), answers)
			return came
		}) {
			break
		}
		if q.Err = context.Canceled; r.isGone() {
			break
		}
	}
	r.take(q)
}

// take tells the rules what came of a question.
func (r *reader) take(q *question) {
	g, k := r.guard, q.key
	reply, err := q.Reply()
	r.noteMiss(reply)
	switch {
	case err != nil && r.isGone():
		r.cancel(q)
	case err != nil:
		r.rules.Refused(k, err, r.canFallBack(err))
	case q.keeps || q.request != 0:
		epoch := r.epoch(reply, k.Name)
		if q.keeps && (reply.Status == protocol.Hit || reply.Status == protocol.Null) {
			g.local.Keep(k.Name, q.mark, reply, epoch)
		}
		if r.rules.Replied(k, reply, q.request, r.grantTime()) {
			return
		}
	default:
		r.rules.Replied(k, reply, 0, time.Time{})
	}
	if q.request != 0 {
		g.inbox.Forget(q.request)
	}
}

// epoch also starts the loop of the key's primary, if that has none.
func (r *reader) epoch(reply protocol.Reply, key string) *inbox.Epoch {
	in, fullKey := r.guard.inbox, r.guard.fullKey(key)
	epoch := in.Epoch(reply.Epoch, fullKey)
	if epoch == nil && reply.HasToken() && r.guard.isCluster {
		time.AfterFunc(newSlotsPause, func() { in.Epoch(0, fullKey) })
	}
	return epoch
}

// grantTime is needed only for the AGE of a fill.
func (r *reader) grantTime() (now time.Time) {
	if !r.viewBegan.IsZero() {
		now = time.Now()
	}
	return now
}

func (r *reader) noteMiss(reply protocol.Reply) {
	if r.notesMiss {
		r.guard.misses.Note(reply)
		r.notesMiss = false
	}
}

// cancel takes a request out of the server's queue. If that is lost, the inbox cancels its lease.
func (r *reader) cancel(q *question) {
	if g := r.guard; q.request != 0 {
		cmd := &protocol.Command{Words: protocol.New("CG.CANCEL", q.Words[1]).With(g.inbox.Name, q.request)}
		g.background.Go(replyLimit, g.startWrites(r.ctx, cmd).Finish)
	}
}

func (r *reader) delete(keys []*read.Key) {
	questions := make([]question, len(keys))
	for i, k := range keys {
		r.guard.counters.decodeErrors.Inc()
		r.guard.options.OnError(k.Undecodable)
		questions[i].Words = protocol.New("CG.DEL", r.guard.fullKey(k.Name))
	}
	r.send(batching.Writes, questions)
	for i, k := range keys {
		if r.guard.local != nil {
			r.guard.local.Drop([]string{k.Name}, nil)
		}
		if err := questions[i].Err; err != nil {
			r.rules.Refused(k, err, r.canFallBack(err))
		}
	}
}

func (r *reader) canFallBack(err error) bool {
	return protocol.RefusesWrites(err) || (r.guard.options.FallbackLoads > 0 && protocol.IsDown(err))
}

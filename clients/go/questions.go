package cacheguard

import (
	"context"
	"time"

	"cacheguard/internal/batching"
	"cacheguard/internal/inbox"
	"cacheguard/internal/local"
	"cacheguard/internal/protocol"
	"cacheguard/internal/read"
)

const (
	longestWait = time.Hour
	// After a redirection, a cluster client needs a moment to learn which primary has the key.
	newSlotsPause = 300 * time.Millisecond
)

// A firstLook is the bare CG.READ of a read that has no reader yet, and may need none.
type firstLook struct {
	protocol.Command
	deadline time.Time
}

func (g *Guard) lookFirst(ctx context.Context, key string, options *callOptions) *firstLook {
	now := time.Now()
	first := &firstLook{protocol.Command{Words: protocol.Words{"CG.READ", g.fullKey(key)}}, g.deadline(ctx, options, now)}
	how := batching.How{Lane: batching.ReplicaReads, Deadline: first.deadline, Silence: g.silence(first.deadline.Sub(now))}
	g.sender.Send(ctx, how, &first.Command)
	return first
}

// silence is how long a read bears with a silent server. Half of its time is left for the fallback.
func (g *Guard) silence(timeLeft time.Duration) time.Duration {
	return max(1, min(g.options.BreakerTimeout, timeLeft/2))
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
		q.Words, q.mark = q.Words.WithMillis("KEEP", g.options.LocalTTL), g.local.Mark()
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
		if r.rules.Replied(k, reply, q.request, time.Now()) {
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
		if err := questions[i].Err; err != nil {
			r.rules.Refused(k, err, r.canFallBack(err))
		}
	}
}

func (r *reader) canFallBack(err error) bool {
	return protocol.RefusesWrites(err) || (r.guard.options.FallbackLoads > 0 && protocol.IsDown(err))
}

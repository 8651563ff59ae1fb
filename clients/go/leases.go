package cacheguard

import (
	"context"
	"time"

	"cacheguard/internal/batching"
	"cacheguard/internal/protocol"
	"cacheguard/internal/read"
)

const (
	// A reader that has its value waits this long for the fill, so that its next read is a hit.
	fillWait = time.Second
	// replyLimit is how long a command is given whose reply no caller needs.
	replyLimit = 5 * time.Second
)

// fill ends the leases as the loader's result says. For a nested read it tells which values are
// known to be stored for more than a second, since a policy or a HOLD may have given them less.
func (r *reader) fill(ctx context.Context, leases []read.Lease, result loaded, patience time.Duration) []bool {
	g := r.guard
	cmds, mark := make([]*protocol.Command, len(leases)), g.local.Mark()
	for i, lease := range leases {
		switch row := result.rows[i]; {
		case result.passes:
			cmds[i] = g.ending("CG.PASS", lease)
		case row.err == nil:
			cmds[i] = r.fillCommand(lease, row, result.short)
		case result.wasCancelled(row.err):
			cmds[i] = g.ending("CG.RELEASE", lease)
		default:
			cmds[i] = g.ending("CG.FAIL", lease)
		}
	}
	for i := 0; r.parent != nil && i < len(leases); i++ {
		cmds = append(cmds, &protocol.Command{Words: r.command("CG.READ", leases[i].Key).With("META")})
	}

	lasts := make([]bool, len(leases))
	if !g.end(ctx, leases, cmds, patience, func(i int) {
		row, key := result.rows[i], leases[i].Key
		switch filled, stored := cmds[i].Filled(); {
		case result.passes || row.err != nil:
		case !stored:
			g.counters.fillsRefused.Inc()
		case r.parent != nil:
			reply, _ := cmds[len(leases)+i].Reply()
			lasts[i] = !result.short && !read.IsShort(reply)
		case r.mayKeep(key):
			filled.Value, filled.HasValue, filled.Tags = row.data, row.Exists, row.Tags
			g.local.Keep(key, mark, filled, r.epoch(filled, key))
		}
	}) {
		return nil
	}
	return lasts
}

func (r *reader) fillCommand(lease read.Lease, row row, short bool) *protocol.Command {
	g, ttl := r.guard, r.options.ttl
	words := protocol.New("CG.FILLNULL", g.fullKey(lease.Key)).With(lease.Token)
	if row.Exists {
		words[0] = "CG.FILL"
		words = words.With(row.data)
	}
	switch {
	case short && (ttl == 0 || ttl > read.ShortTTL):
		words = words.WithMillis("PX", read.ShortTTL).With("JITTER", 0)
	case short:
		words = words.WithMillis("PX", ttl).With("JITTER", 0)
	case row.Exists:
		words = words.WithMillis("PX", ttl)
	}
	if r.mayKeep(lease.Key) {
		words = words.With("INBOX", g.inbox.Name).WithMillis("KEEP", g.options.LocalTTL)
	}
	return &protocol.Command{Words: words.WithAge(r.viewBegan, lease.Granted).WithTags(row.Tags)}
}

func (g *Guard) ending(name any, lease read.Lease) *protocol.Command {
	return &protocol.Command{Words: protocol.New(name, g.fullKey(lease.Key)).With(lease.Token)}
}

// release hands leases back.
func (g *Guard) release(ctx context.Context, leases []read.Lease, patience time.Duration) {
	cmds := make([]*protocol.Command, len(leases))
	for i, lease := range leases {
		cmds[i] = g.ending("CG.RELEASE", lease)
	}
	g.end(ctx, leases, cmds, patience, func(int) {})
}

// end sends each lease's last command, and calls take with the index of each. It is false if that
// was left to the background, since patience or ctx ended first. If a command fails, the inbox
// cancels its lease, which it no longer knows.
func (g *Guard) end(
	ctx context.Context, leases []read.Lease, cmds []*protocol.Command, patience time.Duration, take func(int),
) bool {
	sending := g.startWrites(ctx, cmds...)
	finish := func() {
		sending.Finish()
		for i, cmd := range cmds[:len(leases)] {
			g.inbox.Forget(leases[i].Request)
			if take(i); cmd.Err != nil {
				g.options.OnError(cmd.Err)
			}
		}
	}
	if !sending.Await(ctx, patience) {
		g.background.Go(replyLimit, finish)
		return false
	}
	finish()
	return true
}

// startWrites is for commands that are sent even if their reader has gone.
func (g *Guard) startWrites(ctx context.Context, cmds ...*protocol.Command) *batching.Sending {
	how := batching.How{Lane: batching.Writes, Deadline: time.Now().Add(replyLimit)}
	return g.sender.Start(context.WithoutCancel(ctx), how, cmds...)
}

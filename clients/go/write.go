package cacheguard

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"cacheguard/internal/batching"
	"cacheguard/internal/protocol"
)

const tagsPerCall = 10_000

// Set is [Cache.Set] for bytes.
func (g *Guard) Set(ctx context.Context, key string, value []byte, opts ...Option) error {
	return g.set(ctx, key, protocol.New("CG.SET", g.fullKey(key)).With(string(value)), opts)
}

// SetNotFound stores that the key's row is absent, for its policy's NULLTTL whatever [WithTTL] says,
// and voids a load under way.
func (g *Guard) SetNotFound(ctx context.Context, key string, opts ...Option) error {
	return g.set(ctx, key, protocol.New("CG.SETNULL", g.fullKey(key)), opts)
}

func (g *Guard) set(ctx context.Context, key string, words protocol.Words, opts []Option) error {
	options, err := newCallOptions([]string{key}, opts)
	if err != nil {
		return err
	}
	if words[0] == "CG.SET" {
		words = words.WithMillis("PX", options.ttl)
	}
	words = words.WithAge(viewOf(ctx, options.viewBegan), time.Now()).WithTags(options.tagsOf(key))
	return g.write(ctx, options, Invalidation{Keys: []string{key}}, func(how batching.How) error {
		cmd := &protocol.Command{Words: words}
		how.Lane = batching.Alone
		g.sender.Send(ctx, how, cmd)
		return cmd.Err
	})
}

// An Invalidation says what [Guard.Invalidate] drops, and how.
type Invalidation struct {
	// Keys are without the guard's prefix.
	Keys []string
	// Tags drop every value that has one of them.
	Tags []string
	// Soft lets readers keep the old value while one refreshes, where the policy has a STALE window.
	Soft bool
	// Hold covers a lagging database replica: what is loaded within it is fresh only until it ends.
	Hold time.Duration
}

// Invalidate drops keys, and the values with any of the tags. Call it after the database has
// committed. If Redis cannot take it now, it fails, and is also sent again until it lands.
func (g *Guard) Invalidate(ctx context.Context, what Invalidation) error {
	if what.Hold < 0 || what.Hold > protocol.MaxDuration {
		return fmt.Errorf("cacheguard: Hold must be from 0 to 36,500 days, not %v", what.Hold)
	}
	if err := checkTags(what.Tags); err != nil {
		return err
	}
	var args protocol.Words
	if what.Soft {
		args = args.With("SOFT")
	}
	args = args.WithMillis("HOLD", what.Hold)
	var cmds []*protocol.Command
	for _, key := range what.Keys {
		cmds = append(cmds, &protocol.Command{Words: protocol.New("CG.DEL", g.fullKey(key)).With(args...)})
	}
	for tags := range slices.Chunk(what.Tags, tagsPerCall) {
		cmds = append(cmds, &protocol.Command{Words: protocol.Words{"CG.INVALIDATE"}.With(args...).WithTags(tags)})
	}
	return g.invalidate(ctx, what, cmds...)
}

// Admit says that a row was inserted: its id joins the allow-list, and its key is dropped. Call it
// before the commit and after it. It is retried as [Guard.Invalidate] is.
func (g *Guard) Admit(ctx context.Context, key string) error {
	cmd := &protocol.Command{Words: protocol.New("CG.ADMIT", g.fullKey(key))}
	return g.invalidate(ctx, Invalidation{Keys: []string{key}}, cmd)
}

func (g *Guard) invalidate(ctx context.Context, what Invalidation, cmds ...*protocol.Command) error {
	return g.write(ctx, &noOptions, what, func(how batching.How) error {
		g.sendInvalidations(ctx, how, cmds)
		return g.retries.Add(cmds)
	})
}

// resend is for the retries, which no breaker stops.
func (g *Guard) resend(ctx context.Context, cmds []*protocol.Command) {
	deadline, _ := ctx.Deadline()
	g.sendInvalidations(ctx, batching.How{Deadline: deadline}, cmds)
}

// sendInvalidations sends keys first, or a value that a tag has dropped could be rebuilt from one.
func (g *Guard) sendInvalidations(ctx context.Context, how batching.How, cmds []*protocol.Command) {
	var keys, tags []*protocol.Command
	for _, cmd := range cmds {
		if cmd.Words[0] == "CG.INVALIDATE" {
			tags = append(tags, cmd)
		} else {
			keys = append(keys, cmd)
		}
	}
	how.Lane = batching.Writes
	g.sender.Send(ctx, how, keys...)
	// It waits for every node of a cluster, so its silence says nothing of the one that it was sent to.
	how.Lane, how.Silence = batching.Tags, 0
	g.sender.Send(ctx, how, tags...)
	// If a key is to be sent again, the tags must follow it again.
	if i := slices.IndexFunc(keys, func(key *protocol.Command) bool { return protocol.IsTemporary(key.Err) }); i >= 0 {
		for _, cmd := range tags {
			cmd.Err = cmp.Or(cmd.Err, keys[i].Err)
		}
	}
}

// write drops the local copies of what send may have changed, however it fares.
func (g *Guard) write(
	ctx context.Context, options *callOptions, changed Invalidation, send func(batching.How) error,
) error {
	if err := g.checkOpen(ctx); err != nil {
		return err
	}
	if g.local != nil {
		defer g.local.Drop(changed.Keys, changed.Tags)
	}
	how := batching.How{Deadline: g.deadline(ctx, options, time.Now()), Silence: g.options.BreakerTimeout}
	err := send(how)
	if err != nil && (ctx.Err() != nil || time.Until(how.Deadline) <= 0) {
		return g.whyOver(ctx)
	}
	return err
}

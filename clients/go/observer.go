package cacheguard

import (
	"context"
	"fmt"
	"slices"

	"cacheguard/internal/read"
)

// An Observer connects a guard to metrics and traces. It is called from many goroutines at once.
// Its panic goes to [Options.OnError], and changes no read.
type Observer interface {
	// Read is called once for each key that is answered or refused, with its reader's context.
	Read(ctx context.Context, key string, outcome Outcome)
	// Load is called before each call of a loader, which gets the context that it returns. finish is
	// called when the loader has ended, with its error. An absent row is no error.
	Load(ctx context.Context, keys []string) (inLoad context.Context, finish func(error))
}

// An Outcome is how a key was answered or refused.
type Outcome string

// The outcomes of a read.
const (
	OutcomeLocal    Outcome = "local"    // a value or an absent row, from the local level
	OutcomeHit      Outcome = "hit"      // a value from the cache, at once or after a wait
	OutcomeNull     Outcome = "null"     // the cache knows that the row is absent
	OutcomeStale    Outcome = "stale"    // an old value, which was stale or due for a refresh
	OutcomeLoad     Outcome = "load"     // loaded by this reader, under a lease
	OutcomeFallback Outcome = "fallback" // loaded with no lease: Redis was down or refused writes
	OutcomeRejected Outcome = "rejected" // see RejectedError
	OutcomeFailed   Outcome = "failed"   // see LoadFailedError
	OutcomeDeadline Outcome = "deadline" // see ErrDeadline
)

var outcomeNames = [read.Outcomes]Outcome{
	read.LocalHit: OutcomeLocal, read.LocalNull: OutcomeLocal, read.Hit: OutcomeHit, read.Null: OutcomeNull,
	read.Stale: OutcomeStale, read.Loaded: OutcomeLoad, read.FellBack: OutcomeFallback,
	read.Rejected: OutcomeRejected, read.Failed: OutcomeFailed,
}

func (g *Guard) observeRead(ctx context.Context, key string, outcome Outcome) {
	if g.options.Observer != nil {
		defer g.recoverObserver()
		g.options.Observer.Read(ctx, key, outcome)
	}
}

func (g *Guard) observeLoad(ctx context.Context, keys []string) (inLoad context.Context, finish func(error)) {
	if inLoad, finish = ctx, func(error) {}; g.options.Observer == nil {
		return inLoad, finish
	}
	defer g.recoverObserver()
	given, end := g.options.Observer.Load(ctx, slices.Clone(keys))
	if given != nil {
		inLoad = given
	}
	return inLoad, func(err error) {
		defer g.recoverObserver()
		end(err)
	}
}

func (g *Guard) recoverObserver() {
	if cause := recover(); cause != nil {
		g.options.OnError(fmt.Errorf("cacheguard: the observer panicked: %v", cause))
	}
}

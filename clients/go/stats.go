package cacheguard

import (
	"context"

	"cacheguard/internal/read"

	"github.com/puzpuzpuz/xsync/v4"
)

// Stats counts how keys were answered, once for each key of each read, and then some events.
type Stats struct {
	Hits      uint64 `json:"hits"`       // from the cache, at once or after a wait
	Stale     uint64 `json:"stale"`      // with an old value, which was stale or due for a refresh
	Nulls     uint64 `json:"nulls"`      // as known to be absent
	Loads     uint64 `json:"loads"`      // by this reader's loader, under a lease
	Fallbacks uint64 `json:"fallbacks"`  // by a load with no lease: Redis was down or refused writes
	LocalHits uint64 `json:"local_hits"` // from the local level; each also counts in Hits or Nulls
	Rejected  uint64 `json:"rejected"`   // with a RejectedError
	Failed    uint64 `json:"failed"`     // with a LoadFailedError

	Deadlines    uint64 `json:"deadlines"`     // calls that timed out
	Waits        uint64 `json:"waits"`         // requests that were queued in the server
	Refreshes    uint64 `json:"refreshes"`     // refreshes started
	LoadErrors   uint64 `json:"load_errors"`   // calls of a loader that failed
	FillsRefused uint64 `json:"fills_refused"` // fills that stored nothing
	DecodeErrors uint64 `json:"decode_errors"` // cached values deleted because the codec failed

	LocalBytes uint64 `json:"local_bytes"` // what the local level holds now
}

// counters are striped, so that readers on different cores write different cache lines.
type counters struct {
	outcomes [read.Outcomes]*xsync.Counter

	deadlines, waits, refreshes, loadErrors, fillsRefused, decodeErrors *xsync.Counter
}

func newCounters() counters {
	n := xsync.NewCounter
	c := counters{deadlines: n(), waits: n(), refreshes: n(), loadErrors: n(), fillsRefused: n(), decodeErrors: n()}
	for i := range c.outcomes {
		c.outcomes[i] = n()
	}
	return c
}

func (g *Guard) count(ctx context.Context, key string, outcome read.Outcome) {
	if g.counters.outcomes[outcome].Inc(); g.options.Observer != nil {
		g.observeRead(ctx, key, outcomeNames[outcome])
	}
}

// Stats gives the counts since the guard was made.
func (g *Guard) Stats() Stats {
	c, sum := &g.counters, func(counter *xsync.Counter) uint64 { return uint64(counter.Value()) }
	localHits, localNulls := sum(c.outcomes[read.LocalHit]), sum(c.outcomes[read.LocalNull])
	stats := Stats{
		Hits: sum(c.outcomes[read.Hit]) + localHits, Nulls: sum(c.outcomes[read.Null]) + localNulls,
		Stale: sum(c.outcomes[read.Stale]), LocalHits: localHits + localNulls,
		Loads: sum(c.outcomes[read.Loaded]), Fallbacks: sum(c.outcomes[read.FellBack]),
		Rejected: sum(c.outcomes[read.Rejected]), Failed: sum(c.outcomes[read.Failed]),

		Deadlines: sum(c.deadlines), Waits: sum(c.waits), Refreshes: sum(c.refreshes),
		LoadErrors: sum(c.loadErrors), FillsRefused: sum(c.fillsRefused), DecodeErrors: sum(c.decodeErrors),
	}
	if g.local != nil {
		stats.LocalBytes = g.local.Bytes()
	}
	return stats
}

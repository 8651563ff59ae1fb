package cacheguard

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
	Waits        uint64 `json:"waits"`         // commands sent with WAIT
	Refreshes    uint64 `json:"refreshes"`     // refreshes started
	LoadErrors   uint64 `json:"load_errors"`   // calls of a loader that failed
	FillsRefused uint64 `json:"fills_refused"` // fills that stored nothing
	DecodeErrors uint64 `json:"decode_errors"` // cached values deleted because the codec failed

	LocalBytes uint64 `json:"local_bytes"` // what the local level holds now
}

// Stats gives the counts since the guard was made.
func (g *Guard) Stats() Stats {
	g.statsMu.Lock()
	stats := g.stats
	g.statsMu.Unlock()
	values, nulls := uint64(g.localValues.Value()), uint64(g.localNulls.Value())
	stats.Hits += values
	stats.Nulls += nulls
	stats.LocalHits += values + nulls
	if g.local != nil {
		stats.LocalBytes = g.local.entries.bytes()
	}
	return stats
}

// count adds one to a field of g.stats.
func (g *Guard) count(field *uint64) {
	g.statsMu.Lock()
	defer g.statsMu.Unlock()
	*field++
}

// Package read has the rules of one read, of a key or of a page. It does no I/O and reads no clock:
// its caller asks Next what to do, does it, and tells it what came of that.
package read

import (
	"slices"
	"time"
)

// A Kind is what an Action asks for.
type Kind uint8

const (
	Done     Kind = iota
	Look          // send CG.READ; then Replied or Refused for each key
	TakeTurn      // wait until no other read inside the same loader may load
	Ask           // send CG.GET; then Replied or Refused for each key
	Wait          // the same for one key, with WAIT, until it has a reply that is not queued
	Pause         // sleep
	Delete        // report the keys' Undecodable, and send CG.DEL; Refused for one that fails
	Release       // hand the leases back
	Load          // call the loader; then Loaded or LoadFailed for each key, and end the leases
	Refresh       // load in the background: every key has its answer
	FallBack      // load with no lease; then Loaded or LoadFailed for each key
)

// An Action is valid until the next call of Next.
type Action struct {
	Kind   Kind
	Keys   []*Key
	Leases []Lease // one for each key
	// Within is the lease that holds the place of all the read's leases, if it has any.
	Within Lease
	Pause  time.Duration
}

// Config is what the rules need to know of a read's guard and its caller.
type Config struct {
	Decode func(data string) (any, error)
	// Cluster says that the keys may be on several nodes, each of which gives places of its own.
	Cluster bool
	// Nested says that the read is inside a loader of the same guard.
	Nested bool
	// BackgroundRefresh is ignored for a nested read, whose refresh would outlast its place.
	BackgroundRefresh bool
}

// A Read is the state of each key, and of the round that leads to the next load or wait.
type Read struct {
	Config
	Keys []Key

	failed    bool // a key has an error, so no other is waited for
	hasTurn   bool
	asks      int
	probed    bool // one key of this round was asked alone
	regrouped bool
	pause     time.Duration

	chosen []*Key
	// These spare a read of one key its allocations.
	oneKey    [1]Key
	oneChosen [1]*Key
}

// Begin takes distinct keys.
func (r *Read) Begin(config Config, keys []string) {
	r.Config, r.chosen = config, r.oneChosen[:0]
	r.Keys = slices.Grow(r.oneKey[:0], len(keys))[:len(keys)]
	for i, key := range keys {
		r.Keys[i].Name = key
	}
}

// SkipLook makes a read of one key begin with CG.GET. A nested read must not: it would take its turn.
func (r *Read) SkipLook() {
	if k := &r.Keys[0]; len(r.Keys) == 1 && k.phase == unseen && !r.Nested {
		k.phase, k.skippedLook = cold, true
	}
}

// Next says what to do. For a reader that has gone, that is only to hand its leases back.
func (r *Read) Next(gone bool) Action {
	var count [settled + 1]int
	for i := range r.Keys {
		k := &r.Keys[i]
		if gone && (k.phase == leased || k.phase == corrupt) {
			k.handBack(settled)
		} else if r.failed && (k.phase == busy || k.phase == paused || k.phase == offline) {
			k.phase = settled
		}
		count[k.phase]++
	}
	switch {
	case count[corrupt] > 0:
		return Action{Kind: Delete, Keys: r.move(corrupt, surplus)}
	case count[surplus] > 0:
		return r.release()
	case gone || count[settled] == len(r.Keys):
		return Action{Kind: Done}
	case count[unseen] > 0:
		return Action{Kind: Look, Keys: r.move(unseen, settled)}
	case r.Nested && !r.hasTurn:
		// The turn comes before any token. Otherwise the read that has the turn could need a key whose
		// token is held by one that waits for the turn.
		r.hasTurn = true
		return Action{Kind: TakeTurn}
	case r.regroup():
		return r.Next(gone)
	case count[cold] == 1 && count[settled] == len(r.Keys)-1 && !r.failed:
		return r.wait(r.move(cold, cold))
	case count[cold] > 0:
		return r.ask()
	}

	// What is in hand is loaded before any wait, or two pages could block each other.
	r.probed, r.regrouped = false, false
	switch {
	case count[leased] > 0:
		return r.load()
	case count[offline] > 0:
		return Action{Kind: FallBack, Keys: r.move(offline, settled)}
	case count[paused] > 0:
		r.move(busy, cold)
		r.move(paused, cold)
		return Action{Kind: Pause, Pause: r.pause}
	}
	// If the first gets a token, the others are then asked within its place.
	return r.wait(r.move(busy, cold)[:1])
}

func (r *Read) wait(one []*Key) Action {
	r.asks++
	one[0].phase, one[0].ask, one[0].waits = settled, r.asks, true
	return Action{Kind: Wait, Keys: one}
}

// move gives the keys that it has moved. One that is sent counts as settled until an event says more.
func (r *Read) move(from, to phase) []*Key {
	r.chosen = r.chosen[:0]
	for i := range r.Keys {
		if k := &r.Keys[i]; k.phase == from {
			k.phase, r.chosen = to, append(r.chosen, k)
		}
	}
	return r.chosen
}

func (r *Read) ask() Action {
	keys, within := r.move(cold, cold), r.within()
	// One node makes one place of a LOAD. Several need a token that tells them of that place.
	if r.Cluster && within == nil && !r.probed {
		keys, r.probed = keys[:1], true
	}
	r.asks++
	for _, k := range keys {
		k.phase, k.ask, k.waits = settled, r.asks, false
	}
	if within == nil {
		return Action{Kind: Ask, Keys: keys}
	}
	return Action{Kind: Ask, Keys: keys, Within: within.lease}
}

// within gives the key with the last token that took a place, since that names the earlier ones'
// ceilings too, or else the first with a token.
func (r *Read) within() (best *Key) {
	for i := range r.Keys {
		k := &r.Keys[i]
		if k.phase == leased && (best == nil || (k.lease.Placed && (!best.lease.Placed || k.ask >= best.ask))) {
			best = k
		}
	}
	return best
}

// regroup mends, once in a round, an ask whose keys took places of their own on a cluster. That is so
// when the first key gave no token, or one under no ceiling. One place is kept, and the keys that
// have another, or found none, are asked again within it.
func (r *Read) regroup() bool {
	within := r.within()
	if !r.Cluster || r.regrouped || within == nil || !within.lease.Placed {
		return false
	}
	var others []*Key
	morePlaces, anyBusy := false, false
	for i := range r.Keys {
		k := &r.Keys[i]
		if anyBusy = anyBusy || (k.phase == busy && k.ask <= within.ask); k != within && k.ask == within.ask {
			others = append(others, k)
			morePlaces = morePlaces || (k.phase == leased && k.lease.Placed)
		}
	}
	if r.regrouped = morePlaces || anyBusy; !r.regrouped {
		return false
	}
	for _, k := range others {
		if morePlaces && k.phase == leased {
			k.handBack(cold)
		}
	}
	r.move(busy, cold)
	return true
}

func (r *Read) release() Action {
	// Leases that share a place cannot stay when the last token that holds one goes.
	givesPlace := slices.ContainsFunc(r.move(surplus, surplus), func(k *Key) bool { return k.lease.Placed })
	if within := r.within(); givesPlace && within != nil && !within.lease.Placed {
		r.handAllBack()
	}
	action := Action{Kind: Release, Keys: r.move(surplus, settled)}
	for _, k := range action.Keys {
		if k.lease.Token != "" {
			action.Leases = append(action.Leases, k.lease)
		}
		k.phase, k.lease = k.afterRelease, Lease{}
	}
	return action
}

func (r *Read) load() Action {
	action := Action{Kind: Refresh, Within: r.within().lease}
	action.Keys = r.move(leased, settled)
	for _, k := range action.Keys {
		action.Leases, k.lease = append(action.Leases, k.lease), Lease{}
		if k.Outcome == None || r.Nested || !r.BackgroundRefresh {
			action.Kind = Load
		}
	}
	return action
}

// Unnest says that the loader around the read has returned, so its place is no longer the read's.
func (r *Read) Unnest() {
	r.Nested = false
	r.handAllBack()
}

func (r *Read) handAllBack() {
	for _, k := range r.move(leased, leased) {
		k.handBack(cold)
	}
}

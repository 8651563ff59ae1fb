package read

import (
	"sync/atomic"

	"cacheguard/internal/protocol"
)

const (
	missesBeforeSkipping = 2
	mostMisses           = 8 // so that a run ends soon after the cache is warm
)

// Misses tells when a guard is in a run of misses. While that lasts, CG.READ would only add a round trip.
type Misses struct {
	// Loads is how many of the guard's loaders are running.
	Loads atomic.Int32
	count atomic.Int32
}

// AreMany tells whether a read should begin with CG.GET.
func (m *Misses) AreMany() bool { return m.count.Load() >= missesBeforeSkipping }

// Note takes the first reply of a read of one key, or the zero value for an error. It writes only
// what changes, since all of a guard's readers share the count. A race between them costs a round trip.
func (m *Misses) Note(reply protocol.Reply) {
	switch count := m.count.Load(); {
	case reply.Status != "" && !reply.HasValue && reply.Status != protocol.Null && reply.Status != protocol.Reject:
		if count < mostMisses {
			m.count.Store(count + 1)
		}
	case count == 0:
	case reply.Status != "" && m.Loads.Load() > 0:
		// In a cold start, hits on the hot keys come between the other readers' misses.
		m.count.Store(count - 1)
	default:
		m.count.Store(0)
	}
}

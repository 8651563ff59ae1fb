package read

import (
	"fmt"
	"time"

	"cacheguard/internal/protocol"
)

const (
	// ShortTTL is the freshness of what is built from a value that has no more than this.
	ShortTTL = time.Second
	// While another reader deletes an undecodable value: a second in all, and then this one does.
	undecodablePause  = 20 * time.Millisecond
	undecodablePauses = 50
	// A wait is busy while nobody polls the inbox. That mostly ends well before the server's pause.
	firstPause = 2 * time.Millisecond
)

// An Outcome is how a key was answered or refused.
type Outcome uint8

const (
	None Outcome = iota
	LocalHit
	LocalNull
	Hit
	Null
	Stale
	Loaded
	FellBack
	Rejected
	Failed
	Outcomes // how many there are
)

// A phase is what a key needs next.
type phase uint8

const (
	unseen  phase = iota // CG.READ
	cold                 // CG.GET
	busy                 // a wait
	paused               // a pause, and then CG.GET
	leased               // a load
	corrupt              // CG.DEL
	surplus              // its lease handed back
	offline              // a load with no lease
	settled              // nothing
)

// A Lease is a token, with the request that won it.
type Lease struct {
	Key, Token string
	Request    int64
	Granted    time.Time
	Placed     bool
}

// An Answer is a key's value, or that its row is absent.
type Answer struct {
	Value  any
	Exists bool
	Short  bool // what is built from it must not be fresh for more than ShortTTL
	Tags   []string
}

// A Key is one key of a read. It may have an answer and still hold a lease, for a refresh.
type Key struct {
	Name    string
	Outcome Outcome
	Answer
	Reason      string        // with Rejected
	RetryAfter  time.Duration // with Failed
	Err         error
	Undecodable error

	phase, afterRelease phase
	lease               Lease
	spare               *protocol.Reply // came with ask, and serves if CG.GET is impossible
	ask                 int             // the last Ask that it was in
	undecodable         int             // replies in a row
	pauses              int
	waits               bool // its CG.GET has WAIT
	skippedLook         bool
	deleted             bool
}

func (k *Key) handBack(then phase) { k.phase, k.afterRelease = surplus, then }

// WantsRefresh tells whether CG.GET needs REFRESH, whose token lets one reader delete the value.
func (k *Key) WantsRefresh() bool { return k.undecodable > 0 }

// FoundLocally takes an entry of the local level, before the first Next. One that does not decode is
// ignored: the server's copy fails too, and is then replaced.
func (r *Read) FoundLocally(k *Key, data string, exists bool) {
	if r.accept(k, protocol.Reply{Value: data, HasValue: exists}) == nil {
		if k.Outcome, k.phase = LocalHit, settled; !exists {
			k.Outcome = LocalNull
		}
	}
}

// Replied takes a reply of CG.READ or CG.GET, and tells whether the request now holds a lease.
func (r *Read) Replied(k *Key, reply protocol.Reply, request int64, now time.Time) bool {
	if k.skippedLook = false; reply.HasToken() {
		k.phase, k.lease = leased, Lease{k.Name, reply.Detail, request, now, reply.Placed}
	}
	switch reply.Status {
	case protocol.Ask:
		if k.phase = cold; reply.HasValue {
			spare := reply
			k.spare = &spare
		}
	case protocol.Load:
		k.undecodable = 0
	case protocol.Busy:
		if k.phase, k.undecodable = busy, 0; k.waits {
			k.phase, r.pause = paused, min(firstPause<<min(k.pauses, 10), reply.Pause())
			k.pauses++
		}
	case protocol.Failed:
		r.OthersLoadFailed(k, reply.Pause())
	case protocol.Reject:
		k.Outcome, k.Answer, k.Reason = Rejected, Answer{}, reply.Detail
	case protocol.Hit, protocol.Null, protocol.Stale, protocol.Refresh:
		if err := r.accept(k, reply); err != nil {
			r.takeUndecodable(k, err)
			break
		}
		if k.WantsRefresh() && reply.HasToken() {
			k.handBack(settled) // another reader has replaced the value that this one asked to refresh
		}
		k.undecodable = 0
	default:
		r.fail(k, fmt.Errorf("cacheguard: unexpected status %q", reply.Status))
	}
	return reply.HasToken()
}

// accept returns the codec's error.
func (r *Read) accept(k *Key, reply protocol.Reply) (err error) {
	answer := Answer{Exists: reply.HasValue, Tags: reply.Tags, Short: IsShort(reply)}
	if answer.Exists {
		if answer.Value, err = r.Decode(reply.Value); err != nil {
			return err
		}
	}
	switch k.Answer = answer; reply.Status {
	case protocol.Hit:
		k.Outcome = Hit
	case protocol.Null:
		k.Outcome = Null
	default:
		k.Outcome = Stale
	}
	return nil
}

// IsShort tells whether a value, or the one that a fill stored, is fresh for at most ShortTTL.
func IsShort(reply protocol.Reply) bool {
	return reply.FreshMs >= 0 && reply.FreshMs <= ShortTTL.Milliseconds()
}

func (r *Read) takeUndecodable(k *Key, cause error) {
	k.Undecodable = fmt.Errorf("cacheguard: the cached value of %q cannot be decoded: %w", k.Name, cause)
	k.Outcome, k.spare = None, nil
	switch k.undecodable++; {
	case k.deleted:
		k.handBack(settled)
		r.fail(k, k.Undecodable)
	case k.phase == leased || k.undecodable > undecodablePauses:
		k.phase, k.afterRelease, k.deleted, k.undecodable = corrupt, cold, true, 0
	case k.undecodable > 1:
		k.phase, r.pause = paused, undecodablePause
	default:
		k.phase = cold
	}
}

// Refused takes a command's error. With canFallBack, the guard may load the key with no lease.
func (r *Read) Refused(k *Key, err error, canFallBack bool) {
	switch {
	case k.skippedLook: // CG.READ works where writes are refused, and on a replica
		k.phase, k.skippedLook = unseen, false
	case !canFallBack:
		k.afterRelease = settled
		r.fail(k, err)
	case k.phase == surplus: // its CG.DEL has failed
		k.afterRelease = offline
	case k.Outcome == None && (k.spare == nil || r.accept(k, *k.spare) != nil):
		k.phase = offline
	}
}

// Loaded takes a row from the reader's own loader, or from a fallback load.
func (r *Read) Loaded(k *Key, answer Answer, outcome Outcome) { k.Answer, k.Outcome = answer, outcome }

// LoadFailed takes the error of the reader's own loader. A key keeps its old value, unless the error
// is meant for the caller. It tells whether the reader will get the error.
func (r *Read) LoadFailed(k *Key, err error, forCaller bool) bool {
	if k.Outcome != None && !forCaller {
		return false
	}
	k.Outcome, k.Answer = None, Answer{}
	r.fail(k, err)
	return true
}

// OthersLoadFailed says that the key's last load, by another reader, has failed.
func (r *Read) OthersLoadFailed(k *Key, retryAfter time.Duration) {
	k.Outcome, k.RetryAfter, r.failed = Failed, retryAfter, true
}

func (r *Read) fail(k *Key, err error) { k.Err, r.failed = err, true }

package cacheguard

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
)

// About what an entry, and each of its tags, takes in memory beside its own bytes.
const (
	entryCost = 224
	tagCost   = 160
)

var clockStart = time.Now()

// clock is monotonic, and cheaper than time.Now.
func clock() time.Duration { return time.Since(clockStart) }

// An entry is a value or a null in the local level. It never changes.
type entry struct {
	key, value string
	exists     bool
	tags       []string
	expires    time.Duration // on the clock
	origin     *origin
}

// An origin stands for what one node has answered since its entries were last dropped.
type origin struct {
	// servedUntil is a time on the clock, which each heartbeat moves on.
	servedUntil atomic.Int64
	hasEntries  bool // only its tracker's pipe keeps and drops them
}

func (o *origin) isServed(now time.Duration) bool { return int64(now) < o.servedUntil.Load() }

func (e *entry) size() int64 {
	size := entryCost + len(e.key) + len(e.value)
	for _, tag := range e.tags {
		size += tagCost + len(tag)
	}
	return int64(size)
}

// entries are what the local level holds, by the key without its prefix. Only changes take a lock.
type entries struct {
	cache   *otter.Cache[string, *entry]
	largest int64

	mu        sync.Mutex
	reading   map[string]keyReads
	tagsDrops uint64

	tagsMu sync.Mutex // the cache takes it when it evicts, with or without mu
	byTag  map[string]map[*entry]struct{}
}

// keyReads are the reads of one key that are in flight.
type keyReads struct {
	count int
	drops uint64
}

// A pendingRead remembers enough to tell whether a drop has overtaken it.
type pendingRead struct {
	key              string
	drops, tagsDrops uint64
}

func newEntries(maxBytes int64) *entries {
	s := &entries{
		largest: min(maxBytes, math.MaxUint32),
		reading: map[string]keyReads{},
		byTag:   map[string]map[*entry]struct{}{},
	}
	s.cache = otter.Must(&otter.Options[string, *entry]{
		MaximumWeight: uint64(maxBytes),
		Weigher:       func(_ string, e *entry) uint32 { return uint32(e.size()) },
		OnDeletion:    func(event otter.DeletionEvent[string, *entry]) { s.unindex(event.Value) },
		// Its upkeep is less work than starting a goroutine, and no reader waits for another's.
		Executor: func(upkeep func()) { upkeep() },
	})
	return s
}

// get gives nil unless the key has an entry that may be served now.
func (s *entries) get(key string) *entry {
	if e, ok := s.cache.GetIfPresent(key); ok {
		if now := clock(); now < e.expires && e.origin.isServed(now) {
			return e
		}
	}
	return nil
}

func (s *entries) bytes() uint64 {
	s.cache.CleanUp()
	return s.cache.WeightedSize()
}

// beginRead comes before the command is sent, and endRead must follow.
func (s *entries) beginRead(key string) pendingRead {
	s.mu.Lock()
	defer s.mu.Unlock()
	reads := s.reading[key]
	reads.count++
	s.reading[key] = reads
	return pendingRead{key, reads.drops, s.tagsDrops}
}

// endRead keeps e, unless it is nil or may be older than a drop.
func (s *entries) endRead(read pendingRead, e *entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	reads := s.reading[read.key]
	if reads.count--; reads.count == 0 {
		delete(s.reading, read.key)
	} else {
		s.reading[read.key] = reads
	}
	if e == nil || e.size() > s.largest || reads.drops != read.drops ||
		(len(e.tags) > 0 && s.tagsDrops != read.tagsDrops) {
		s.cache.Invalidate(read.key) // one that has expired
		return
	}
	e.origin.hasEntries = true
	s.index(e)
	s.cache.Set(e.key, e)
}

func (s *entries) dropKey(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if reads, ok := s.reading[key]; ok {
		reads.drops++
		s.reading[key] = reads
	}
	s.cache.Invalidate(key)
}

func (s *entries) dropTags(tags []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tagsDrops++
	var keys []string
	s.tagsMu.Lock()
	for _, tag := range tags {
		for e := range s.byTag[tag] {
			keys = append(keys, e.key)
		}
	}
	s.tagsMu.Unlock()
	for _, key := range keys {
		s.cache.Invalidate(key)
	}
}

// dropOrigin takes effect at once, and then frees the memory.
func (s *entries) dropOrigin(o *origin) {
	if o.servedUntil.Store(0); !o.hasEntries {
		return
	}
	for key, e := range s.cache.All() {
		if e.origin == o {
			s.cache.Invalidate(key)
		}
	}
}

func (s *entries) index(e *entry) {
	s.tagsMu.Lock()
	defer s.tagsMu.Unlock()
	for _, tag := range e.tags {
		if s.byTag[tag] == nil {
			s.byTag[tag] = map[*entry]struct{}{}
		}
		s.byTag[tag][e] = struct{}{}
	}
}

func (s *entries) unindex(e *entry) {
	if len(e.tags) == 0 {
		return
	}
	s.tagsMu.Lock()
	defer s.tagsMu.Unlock()
	for _, tag := range e.tags {
		if delete(s.byTag[tag], e); len(s.byTag[tag]) == 0 {
			delete(s.byTag, tag)
		}
	}
}

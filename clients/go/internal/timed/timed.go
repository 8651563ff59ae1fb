// Package timed is the "timed work" of clients/suite/README.md, for the library's driver and for
// those of its peers.
package timed

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// A Request has the fields that all of a driver's requests share, and those of timed work.
type Request struct {
	Op, Key, Path  string
	Keys           []string
	Count, Workers int
	Plain          bool
	LoadMs         int `json:"load_ms"`
	DurationMs     int `json:"duration_ms"`
}

// A Loader is the database.
type Loader = func(context.Context, string) ([]byte, error)

// A Reader reads one key. It gives nil for an absent row.
type Reader = func(ctx context.Context, key string) ([]byte, error)

// A Cache is the library that is timed.
type Cache struct {
	// Through gives the library's usual read, with that loader.
	Through    func(Loader) Reader
	Plain      Reader
	Invalidate func(ctx context.Context, key string) error
}

type object = map[string]any

// Run gives the reply's ok.
func Run(cache Cache, r Request) (any, error) {
	var mu sync.Mutex
	loaded := []int64{}
	read := cache.Through(func(context.Context, string) ([]byte, error) {
		time.Sleep(time.Duration(r.LoadMs) * time.Millisecond)
		mu.Lock()
		defer mu.Unlock()
		loaded = append(loaded, time.Now().UnixMicro())
		return bytes.Repeat([]byte{'v'}, 100), nil
	})
	ctx, duration := context.Background(), time.Duration(r.DurationMs)*time.Millisecond

	var ok object
	var err error
	switch r.Op {
	case "repeat":
		if r.Plain {
			read = cache.Plain
		}
		return repeat(ctx, read, r)
	case "watch":
		return watch(ctx, read, r.Keys, duration)
	case "replay":
		ok, err = replay(ctx, read, cache.Invalidate, r, duration)
	case "crowd":
		ok, err = crowd(ctx, read, r)
	default:
		err = fmt.Errorf("no op %q", r.Op)
	}
	if err != nil {
		return nil, err
	}
	mu.Lock()
	defer mu.Unlock()
	ok["loads"], ok["loaded"] = len(loaded), loaded
	if r.Op == "replay" {
		delete(ok, "loaded")
	}
	return ok, nil
}

// inWorkers starts them all at the same time.
func inWorkers(count int, work func(worker int) error) (nanos int64, err error) {
	var wg sync.WaitGroup
	errs, begin := make([]error, count), make(chan struct{})
	for i := range count {
		wg.Add(1)
		go func() {
			defer wg.Done()
			<-begin
			errs[i] = work(i)
		}()
	}
	began := time.Now()
	close(begin)
	wg.Wait()
	return time.Since(began).Nanoseconds(), errors.Join(errs...)
}

func repeat(ctx context.Context, read Reader, r Request) (object, error) {
	nanos, err := inWorkers(max(1, r.Workers), func(int) error {
		for range r.Count {
			if _, err := read(ctx, r.Key); err != nil {
				return err
			}
		}
		return nil
	})
	return object{"nanos": nanos}, err
}

func replay(
	ctx context.Context, read Reader, invalidate func(context.Context, string) error,
	r Request, duration time.Duration,
) (object, error) {
	text, err := os.ReadFile(r.Path)
	if err != nil {
		return nil, err
	}
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	var reads, writes atomic.Int64
	var over atomic.Bool
	if duration > 0 {
		defer time.AfterFunc(duration, func() { over.Store(true) }).Stop()
	}
	nanos, err := inWorkers(r.Workers, func(worker int) (err error) {
		var ownReads, ownWrites int64
		for i := worker; i < len(lines) && err == nil && !over.Load(); i += r.Workers {
			if kind, key, _ := strings.Cut(lines[i], " "); kind == "w" {
				ownWrites++
				err = invalidate(ctx, key)
			} else {
				ownReads++
				_, err = read(ctx, key)
			}
		}
		reads.Add(ownReads)
		writes.Add(ownWrites)
		return err
	})
	return object{"reads": reads.Load(), "writes": writes.Load(), "nanos": nanos}, err
}

func crowd(ctx context.Context, read Reader, r Request) (object, error) {
	returned := make([]int64, r.Workers)
	_, err := inWorkers(r.Workers, func(worker int) error {
		_, err := read(ctx, r.Key)
		returned[worker] = time.Now().UnixMicro()
		return err
	})
	return object{"returned": returned}, err
}

func watch(ctx context.Context, read Reader, keys []string, duration time.Duration) (object, error) {
	type sight struct {
		key   string
		value any
	}
	last := map[sight]int64{}
	for began := time.Now(); time.Since(began) < duration; runtime.Gosched() {
		for _, key := range keys {
			at := time.Now().UnixMicro()
			value, err := read(ctx, key)
			if err != nil {
				return nil, err
			}
			s := sight{key: key}
			if value != nil {
				s.value = hex.EncodeToString(value)
			}
			last[s] = at
		}
	}
	seen := [][]any{}
	for s, at := range last {
		seen = append(seen, []any{s.key, s.value, at})
	}
	return object{"seen": seen}, nil
}

// The driver lets the shared suite use the library. The protocol is in clients/suite/README.md.
package main

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"cacheguard"
	"cacheguard/internal/timed"

	"github.com/redis/go-redis/v9"
)

type request struct {
	timed.Request
	Guard, Signature, Caller, Codec, Mode, Prefix, Username, Password string

	ID, Call, Load, Port, Protocol, DB int
	Failed                             []string
	Tags                               json.RawMessage
	Signatures                         map[string]string
	Rows                               map[string]*string
	Value, Context                     *string
	Soft                               bool

	OtherPorts        []int `json:"other_ports"`
	TimeoutMs         *int  `json:"timeout_ms"`
	TTLMs             *int  `json:"ttl_ms"`
	AgeMs             *int  `json:"age_ms"`
	BackgroundRefresh bool  `json:"background_refresh"`
	HoldMs            int   `json:"hold_ms"`
	ReplicaReads      bool  `json:"replica_reads"`
	PoolSize          int   `json:"pool_size"`
	FallbackLoads     int   `json:"fallback_loads"`
	BreakerTimeoutMs  int   `json:"breaker_timeout_ms"`
	MaxLoadMs         int   `json:"max_load_ms"`
	WaitConnections   int   `json:"wait_connections"`
	MaxRefreshes      int   `json:"max_refreshes"`
	LocalBytes        int64 `json:"local_bytes"`
	LocalTTLMs        int   `json:"local_ttl_ms"`
}

type object = map[string]any

type opened struct {
	guard  *cacheguard.Guard
	client redis.UniversalClient
}

// A running load is a loader that waits for the suite's requests.
type running struct {
	ctx context.Context
	end chan request
}

type tenantKey struct{}

var (
	errLoader = errors.New("the database failed")

	guards, calls, loads sync.Map // opened by name, context.CancelFunc and running by number
	lastLoad             atomic.Int64

	outputMu sync.Mutex
	output   = json.NewEncoder(os.Stdout)
)

type quiet struct{}

func (quiet) Printf(context.Context, string, ...any) {}

func main() {
	redis.SetLogger(quiet{}) // the suite kills servers on purpose
	write(object{"event": "ready", "blocking": false})
	for input := json.NewDecoder(os.Stdin); ; {
		var r request
		if err := input.Decode(&r); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		if r.Op == "leave" {
			return
		}
		dispatch(r)
	}
}

func write(line object) {
	outputMu.Lock()
	defer outputMu.Unlock()
	if err := output.Encode(line); err != nil {
		log.Fatal(err)
	}
}

func dispatch(r request) {
	load := running{ctx: context.Background()}
	if r.Load != 0 {
		found, ok := loads.Load(r.Load)
		if !ok {
			return
		}
		load = found.(running)
	}
	switch r.Op {
	case "cancel":
		if cancel, ok := calls.Load(r.Call); ok {
			cancel.(context.CancelFunc)()
		}
	case "add_tags":
		cacheguard.AddTags(load.ctx, tagList(r)...)
	case "dont_cache":
		cacheguard.DontCache(load.ctx)
	case "return", "throw":
		loads.Delete(r.Load)
		load.end <- r
	default:
		ctx, cancel := callContext(load.ctx, r)
		calls.Store(r.ID, cancel)
		go func() {
			defer calls.Delete(r.ID)
			defer cancel()
			ok, err := call(ctx, r)
			reply := object{"ok": ok}
			if err != nil {
				reply = describe(err)
			}
			reply["id"], reply["at"] = r.ID, time.Now().UnixMicro()
			write(reply)
		}()
	}
}

func callContext(ctx context.Context, r request) (context.Context, context.CancelFunc) {
	if r.Context != nil {
		ctx = context.WithValue(ctx, tenantKey{}, *r.Context)
	}
	// A deadline in a read's context would also end its loader.
	if r.TimeoutMs != nil && r.Op != "get" && r.Op != "get_many" {
		return context.WithTimeout(ctx, millis(*r.TimeoutMs))
	}
	return context.WithCancel(ctx)
}

func call(ctx context.Context, r request) (any, error) {
	if r.Op == "open" {
		return nil, open(ctx, r)
	}
	found, ok := guards.Load(r.Guard)
	if !ok {
		return nil, fmt.Errorf("no guard %q", r.Guard)
	}
	guard, client := found.(opened).guard, found.(opened).client
	switch r.Op {
	case "get", "get_many":
		return read(ctx, guard, r)
	case "set":
		if r.Value == nil {
			return nil, guard.SetNotFound(ctx, r.Key, options(r)...)
		}
		return nil, guard.Set(ctx, r.Key, fromHex(*r.Value), options(r)...)
	case "invalidate":
		what := cacheguard.Invalidation{Keys: r.Keys, Tags: tagList(r), Soft: r.Soft, Hold: millis(r.HoldMs)}
		return nil, guard.Invalidate(ctx, what)
	case "admit":
		return nil, guard.Admit(ctx, r.Key)
	case "select":
		return false, nil // go-redis has it only on a single connection
	case "stats":
		return guard.Stats(), nil
	case "drain":
		return nil, guard.Drain(ctx)
	case "close":
		err := guard.Close(ctx)
		if client != nil {
			_ = client.Close() // the suite may close a guard twice
		}
		return nil, err
	}
	return timed.Run(found.(opened).timed(), r.Request)
}

func open(ctx context.Context, r request) (err error) {
	settings := cacheguard.Options{
		KeyPrefix:         r.Prefix,
		FallbackLoads:     r.FallbackLoads,
		BreakerTimeout:    millis(r.BreakerTimeoutMs),
		MaxLoad:           millis(r.MaxLoadMs),
		WaitConnections:   r.WaitConnections,
		BackgroundRefresh: r.BackgroundRefresh,
		MaxRefreshes:      r.MaxRefreshes,
		LocalBytes:        r.LocalBytes,
		LocalTTL:          millis(r.LocalTTLMs),
		OnError: func(err error) {
			write(object{"event": "error", "guard": r.Guard, "message": err.Error()})
		},
	}
	common := redis.UniversalOptions{
		Protocol: r.Protocol, PoolSize: r.PoolSize, DB: r.DB, Username: r.Username, Password: r.Password,
	}
	// The newest go-redis has a second pool, for pipelines, unless this field turns it off.
	if size := reflect.ValueOf(&common).Elem().FieldByName("PipelinePoolSize"); size.IsValid() && r.PoolSize > 0 {
		size.SetInt(-1)
	}
	if r.Mode == "single" {
		r.OtherPorts = nil // a client of one server takes no replica
	}
	for _, port := range append(r.OtherPorts, r.Port) {
		common.Addrs = append(common.Addrs, fmt.Sprintf("127.0.0.1:%d", port))
	}
	var o opened
	switch r.Mode {
	case "single":
		o.client = redis.NewClient(common.Simple())
	case "sentinel":
		common.MasterName = "cache"
		o.client = redis.NewFailoverClient(common.Failover())
	case "cluster":
		common.ReadOnly = r.ReplicaReads
		o.client = redis.NewClusterClient(common.Cluster())
	}
	if o.client == nil {
		o.guard, err = cacheguard.InMemory(settings)
	} else if err = o.client.Ping(ctx).Err(); err == nil {
		o.guard, err = cacheguard.New(o.client, settings)
	}
	if err == nil {
		guards.Store(r.Guard, o)
	}
	return err
}

func read(ctx context.Context, guard *cacheguard.Guard, r request) (any, error) {
	codec := cacheguard.Bytes()
	if r.Codec == "picky" {
		codec = picky{codec}
	}
	cache := cacheguard.NewCache(guard, codec)
	if r.Op == "get" {
		value, err := cache.GetOrLoad(ctx, r.Key, func(ctx context.Context, key string) ([]byte, error) {
			rows, err := load(ctx, r.ID, []string{key})
			if _, ok := rows[key]; err == nil && !ok {
				err = cacheguard.ErrNotFound
			}
			return rows[key], err
		}, options(r)...)
		if errors.Is(err, cacheguard.ErrNotFound) {
			return nil, nil
		}
		return hex.EncodeToString(value), err
	}

	loadPage := func(ctx context.Context, keys []string) (map[string][]byte, error) {
		return load(ctx, r.ID, keys)
	}
	values, err := cache.GetOrLoadMany(ctx, r.Keys, loadPage, options(r)...)
	page := object{}
	for _, key := range r.Keys {
		page[key] = nil
		if value, ok := values[key]; ok {
			page[key] = hex.EncodeToString(value)
		}
	}
	return page, err
}

func load(ctx context.Context, call int, keys []string) (map[string][]byte, error) {
	number, end := int(lastLoad.Add(1)), make(chan request, 1)
	loads.Store(number, running{ctx, end})
	defer loads.Delete(number)
	write(object{
		"event": "load", "load": number, "call": call, "keys": keys, "context": ctx.Value(tenantKey{}),
	})
	var r request
	select {
	case r = <-end:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if r.Op == "throw" {
		return nil, errLoader
	}
	rows, failed := map[string][]byte{}, cacheguard.KeyErrors{}
	for key, value := range r.Rows {
		if value != nil {
			rows[key] = fromHex(*value)
		}
	}
	for _, key := range r.Failed {
		failed[key] = errLoader
	}
	if len(failed) > 0 {
		return rows, failed
	}
	return rows, nil
}

func options(r request) []cacheguard.Option {
	opts := []cacheguard.Option{
		cacheguard.WithCaller(r.Caller),
		cacheguard.WithSignature(r.Signature),
		cacheguard.WithSignatures(r.Signatures),
	}
	if r.TimeoutMs != nil {
		opts = append(opts, cacheguard.WithTimeout(millis(*r.TimeoutMs)))
	}
	if r.AgeMs != nil {
		opts = append(opts, cacheguard.WithAge(millis(*r.AgeMs)))
	}
	if r.TTLMs != nil {
		opts = append(opts, cacheguard.WithTTL(millis(*r.TTLMs)))
	}
	if r.Op == "get_many" {
		return append(opts, cacheguard.WithTagsByKey(tags[map[string][]string](r)))
	}
	return append(opts, cacheguard.WithTags(tagList(r)...))
}

func describe(err error) object {
	reply := object{"error": "other", "message": err.Error()}
	var (
		rejected  *cacheguard.RejectedError
		failed    *cacheguard.LoadFailedError
		recursive *cacheguard.RecursiveLoadError
	)
	switch {
	case errors.As(err, &rejected):
		reply["error"], reply["reason"] = "rejected", rejected.Reason
	case errors.As(err, &failed):
		reply["error"], reply["retry_after_ms"] = "load_failed", failed.RetryAfter.Milliseconds()
	case errors.As(err, &recursive):
		reply["error"] = "recursive"
	case errors.Is(err, cacheguard.ErrDeadline):
		reply["error"] = "deadline"
	case errors.Is(err, context.Canceled):
		reply["error"] = "cancelled"
	case errors.Is(err, errLoader):
		reply["error"] = "loader"
	case errors.Is(err, cacheguard.ErrUnsupportedServer):
		reply["error"] = "unsupported"
	}
	return reply
}

type picky struct{ cacheguard.Codec[[]byte] }

func (picky) Unmarshal(data []byte) ([]byte, error) {
	if bytes.HasPrefix(data, []byte("bad")) {
		return nil, errors.New("the codec cannot decode it")
	}
	return data, nil
}

func tagList(r request) []string { return tags[[]string](r) }

func tags[T any](r request) (parsed T) {
	if r.Tags != nil {
		if err := json.Unmarshal(r.Tags, &parsed); err != nil {
			log.Fatal(err)
		}
	}
	return parsed
}

func fromHex(text string) []byte {
	data, err := hex.DecodeString(text)
	if err != nil {
		log.Fatal(err)
	}
	return data
}

func millis(ms int) time.Duration { return time.Duration(ms) * time.Millisecond }

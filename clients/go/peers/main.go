// This driver lets the shared suite time other cache libraries, each set up as its README shows.
//
//	peers rueidisaside|rockscache|rockscache-strong
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"sync"
	"time"
	"unsafe"

	"cacheguard/internal/timed"

	"github.com/dtm-labs/rockscache"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"
)

// The module's default, which the guard gets.
const ttl = 5 * time.Minute

type request struct {
	timed.Request
	Guard      string
	ID, Port   int
	LocalBytes int `json:"local_bytes"`
}

type peer struct {
	timed.Cache
	close func()
}

var peers sync.Map // by the name of the guard

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: peers rueidisaside|rockscache|rockscache-strong")
	}
	var mu sync.Mutex
	output := json.NewEncoder(os.Stdout)
	write := func(line map[string]any) {
		mu.Lock()
		defer mu.Unlock()
		if err := output.Encode(line); err != nil {
			log.Fatal(err)
		}
	}
	write(map[string]any{"event": "ready", "blocking": false})
	for input := json.NewDecoder(os.Stdin); ; {
		var r request
		if err := input.Decode(&r); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		go func() {
			if ok, err := call(r); err != nil {
				write(map[string]any{"id": r.ID, "error": "other", "message": err.Error()})
			} else {
				write(map[string]any{"id": r.ID, "ok": ok, "at": time.Now().UnixMicro()})
			}
		}()
	}
}

func call(r request) (any, error) {
	if r.Op == "open" {
		p, err := open(os.Args[1], fmt.Sprintf("127.0.0.1:%d", r.Port), r.LocalBytes)
		if err == nil {
			peers.Store(r.Guard, p)
		}
		return nil, err
	}
	found, ok := peers.Load(r.Guard)
	if !ok {
		return nil, fmt.Errorf("no guard %q", r.Guard)
	}
	if r.Op == "close" {
		found.(peer).close()
		return nil, nil
	}
	return timed.Run(found.(peer).Cache, r.Request)
}

func open(name, address string, localBytes int) (peer, error) {
	switch name {
	case "rueidisaside":
		return openRueidis(address, localBytes)
	case "rockscache":
		return openRocks(address, false)
	case "rockscache-strong":
		return openRocks(address, true)
	}
	return peer{}, fmt.Errorf("no peer %q", name)
}

// openRueidis always has a local level, since its waiters are woken by that level's invalidations.
// Each of its connections may keep localBytes, or for 0 its default.
func openRueidis(address string, localBytes int) (peer, error) {
	client, err := rueidisaside.NewClient(rueidisaside.ClientOption{
		ClientOption: rueidis.ClientOption{InitAddress: []string{address}, CacheSizeEachConn: localBytes},
	})
	if err != nil {
		return peer{}, err
	}
	through := func(load timed.Loader) timed.Reader {
		loadText := func(ctx context.Context, key string) (string, error) { return asText(load(ctx, key)) }
		return func(ctx context.Context, key string) ([]byte, error) {
			return asBytes(client.Get(ctx, ttl, key, loadText))
		}
	}
	return peer{timed.Cache{Through: through, Invalidate: client.Del}, client.Close}, nil
}

// openRocks has no local level. Unless it is strong, it serves the old value after an invalidation,
// until a load in the background has ended.
func openRocks(address string, strong bool) (peer, error) {
	connections := redis.NewClient(&redis.Options{Addr: address})
	options := rockscache.NewDefaultOptions()
	options.StrongConsistency = strong
	client := rockscache.NewClient(connections, options)
	through := func(load timed.Loader) timed.Reader {
		return func(ctx context.Context, key string) ([]byte, error) {
			return asBytes(client.Fetch2(ctx, key, ttl, func() (string, error) { return asText(load(ctx, key)) }))
		}
	}
	closeAll := func() { _ = connections.Close() } // nothing is left to flush
	cache := timed.Cache{Through: through, Invalidate: client.TagAsDeleted2}
	return peer{cache, closeAll}, connections.Ping(context.Background()).Err()
}

func asText(data []byte, err error) (string, error) { return string(data), err }

// asBytes spares the peers a copy that their users would not make. It is sound because the timed
// work never changes what it has read.
func asBytes(text string, err error) ([]byte, error) {
	return unsafe.Slice(unsafe.StringData(text), len(text)), err
}

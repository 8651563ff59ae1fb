// Package adapters makes a protocol.Client of go-redis, through its public calls.
package adapters

import (
	"context"
	"fmt"
	"reflect"
	"sync/atomic"
	"time"

	"cacheguard/internal/protocol"

	"github.com/redis/go-redis/v9"
)

// GoRedis refuses a Ring, whose shards cannot pass on an invalidation.
func GoRedis(client redis.UniversalClient) (protocol.Client, error) {
	switch client := client.(type) {
	case *redis.Client:
		if client != nil {
			return &single{client: client}, nil
		}
	case *redis.ClusterClient:
		if client != nil {
			return &cluster{client: client}, nil
		}
	}
	return nil, fmt.Errorf(
		"cacheguard: the client must be a *redis.Client or *redis.ClusterClient that is not nil; got %T",
		client)
}

// single is one server, or the primary that Sentinel names.
type single struct {
	client  *redis.Client
	timeout time.Duration // in place of the client's own, unless it is 0
}

func (s *single) Kind() protocol.Kind {
	if s.client.Options().Addr == "FailoverClient" { // go-redis shows it in no other way
		return protocol.Sentinel
	}
	return protocol.Single
}

func (s *single) Do(ctx context.Context, cmds []*protocol.Command, _ bool) []protocol.Result {
	if s.timeout > 0 {
		// The copy shares the pool. It is not kept, since it would lack the hooks that are added later.
		return process(ctx, s.client.WithTimeout(s.timeout), cmds)
	}
	return process(ctx, s.client, cmds)
}

func (*single) Primary(string) string { return "" }

func (s *single) Punctual(wanted time.Duration) (protocol.Client, time.Duration) {
	options := s.client.Options()
	// A client with a negative timeout would not clear the deadline that the copy leaves on a socket.
	if wanted > 0 && options.ReadTimeout >= 0 && options.WriteTimeout >= 0 {
		return &single{s.client, wanted}, wanted
	}
	return punctual(s, options.ContextTimeoutEnabled, options.ReadTimeout)
}

// go-redis always heeds the context while it waits for a connection or pauses before a retry.
// A negative timeout tells it to set no deadline on a socket, not even the context's.
func punctual(client protocol.Client, heedsDeadline bool, readTimeout time.Duration) (protocol.Client, time.Duration) {
	switch {
	case heedsDeadline && readTimeout >= 0:
		return client, 0
	case readTimeout > 0:
		return client, readTimeout
	}
	return nil, 0
}

func (s *single) Connect(context.Context, string) (protocol.Connection, error) {
	return connectLike(s.client), nil
}

type cluster struct {
	client *redis.ClusterClient
	// Until the client has the map of slots, MasterForKey blocks to fetch it.
	hasSlots atomic.Bool
}

func (c *cluster) Kind() protocol.Kind {
	if c.client.Options().ReadOnly {
		return protocol.ClusterWithReplicaReads
	}
	return protocol.Cluster
}

func (c *cluster) Do(ctx context.Context, cmds []*protocol.Command, replicaWillDo bool) []protocol.Result {
	if cmds[0].Words[0] == "CG.READ" && c.client.Options().ReadOnly {
		return c.read(ctx, cmds, replicaWillDo)
	}
	results := process(ctx, c.client, cmds)
	for i := 0; i < len(results) && !c.hasSlots.Load(); i++ {
		if !protocol.IsDown(results[i].Err) {
			c.hasSlots.Store(true)
		}
	}
	return results
}

// read picks the node itself: go-redis has no way to keep one read-only command on the primary,
// and its versions differ in whether they know that a module's command is read-only.
func (c *cluster) read(ctx context.Context, cmds []*protocol.Command, replicaWillDo bool) []protocol.Result {
	find := c.client.MasterForKey
	if replicaWillDo {
		find = c.client.SlaveForKey
	}
	node, err := find(ctx, cmds[0].Key())
	if err != nil {
		return process(ctx, c.client, cmds) // which says what is wrong
	}
	c.hasSlots.Store(true)
	results := process(ctx, node, cmds)
	for i, r := range results {
		if protocol.IsRedirection(r.Err) || protocol.IsDown(r.Err) {
			c.client.ReloadState(ctx)
		}
		if protocol.IsRedirection(r.Err) || (replicaWillDo && protocol.IsDown(r.Err)) {
			// CG.GET goes through the cluster client, which finds the primary.
			results[i] = protocol.Result{Value: []any{protocol.Ask, nil, nil}}
		}
	}
	return results
}

func (c *cluster) Primary(key string) string {
	if !c.hasSlots.Load() {
		return ""
	}
	node, err := c.client.MasterForKey(context.Background(), key)
	if err != nil {
		return ""
	}
	return node.Options().Addr
}

// Punctual shortens nothing, since a cluster client has no WithTimeout.
func (c *cluster) Punctual(time.Duration) (protocol.Client, time.Duration) {
	if !c.hasSlots.Load() { // the search for the map tries one node after another
		return nil, 0
	}
	return punctual(c, c.client.Options().ContextTimeoutEnabled, c.client.Options().ReadTimeout)
}

func (c *cluster) Connect(ctx context.Context, key string) (protocol.Connection, error) {
	node, err := c.client.MasterForKey(ctx, key)
	if err != nil {
		return nil, err
	}
	return connectLike(node), nil
}

func process(ctx context.Context, client redis.UniversalClient, cmds []*protocol.Command) []protocol.Result {
	sent := make([]redis.Cmder, len(cmds))
	for i, cmd := range cmds {
		sent[i] = redis.NewCmd(ctx, cmd.Words...)
		sent[i].SetFirstKeyPos(1)
	}
	var err error
	if len(sent) == 1 {
		err = client.Process(ctx, sent[0])
	} else {
		pipe := client.Pipeline()
		for _, cmd := range sent {
			_ = pipe.Process(ctx, cmd) // only queues it
		}
		_, err = pipe.Exec(ctx)
	}
	results := make([]protocol.Result, len(sent))
	for i, cmd := range sent {
		results[i] = protocol.Result{Value: cmd.(*redis.Cmd).Val(), Err: protocol.Explain(cmd.Err())}
		// A pipeline that got no connection may leave its commands without an error.
		if results[i].Value == nil && results[i].Err == nil {
			results[i].Err = err
		}
	}
	return results
}

// A connection is a client with a pool of one. Client.Conn would not do: it takes one from the
// application's pool, has the application's ReadTimeout, and leaves it open when it is closed.
type connection struct{ client *redis.Client }

// connectLike takes from model only how to reach the server and log in. A copy of all its options
// would share its caches and push handlers, and a config that go-redis changes under its own lock.
func connectLike(model *redis.Client) connection {
	from := model.Options()
	options := &redis.Options{
		Network: from.Network, Addr: from.Addr, DB: from.DB, ClientName: from.ClientName,
		Dialer: from.Dialer, DialTimeout: from.DialTimeout, TLSConfig: from.TLSConfig, OnConnect: from.OnConnect,
		Username: from.Username, Password: from.Password,
		CredentialsProvider: from.CredentialsProvider, CredentialsProviderContext: from.CredentialsProviderContext,

		Protocol: 2, // the replies are the same, and there are no pushes
		PoolSize: 1, MaxRetries: -1, ReadTimeout: -1, WriteTimeout: -1, DisableIdentity: true,
	}
	// These are public, but older versions of go-redis lack them, so the code cannot name them.
	for _, name := range []string{"StreamingCredentialsProvider", "AuthEmptyPassword"} {
		if field := reflect.ValueOf(from).Elem().FieldByName(name); field.IsValid() {
			reflect.ValueOf(options).Elem().FieldByName(name).Set(field)
		}
	}
	return connection{redis.NewClient(options)}
}

func (c connection) Do(ctx context.Context, words protocol.Words) protocol.Result {
	return process(ctx, c.client, []*protocol.Command{{Words: words}})[0]
}

func (c connection) Close() { _ = c.client.Close() } // nothing is left to flush

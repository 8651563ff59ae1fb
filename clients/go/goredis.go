package cacheguard

import (
	"context"
	"fmt"
	"net"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// go-redis does not say where a Sentinel client is connected, and an old primary takes writes for
// some seconds after a failover. So the guard's connections are reused only this long after dialling.
const sentinelConnectionAge = time.Second

func newBackend(client redis.UniversalClient) (backend, error) {
	switch client := client.(type) {
	case *redis.Client:
		if client != nil {
			return singleBackend{client}, nil
		}
	case *redis.ClusterClient:
		if client != nil {
			return &clusterBackend{client: client}, nil
		}
	}
	return nil, fmt.Errorf(
		"cacheguard: the client must be a *redis.Client or *redis.ClusterClient that is not nil; got %T",
		client)
}

// singleBackend is one server, or the primary that Sentinel names.
type singleBackend struct{ client *redis.Client }

func (b singleBackend) do(ctx context.Context, cmds []command, _ bool) []result {
	return process(ctx, b.client, cmds)
}

func (singleBackend) primary(string) string { return "" }

func (b singleBackend) overrun() (time.Duration, bool) {
	return overrun(b.client.Options().ContextTimeoutEnabled, b.client.Options().ReadTimeout)
}

// go-redis always heeds the context while it waits for a connection or pauses before a retry.
func overrun(heedsDeadline bool, readTimeout time.Duration) (time.Duration, bool) {
	if heedsDeadline {
		return 0, true
	}
	return readTimeout, readTimeout > 0
}

func (b singleBackend) connect(context.Context, string) (connection, error) {
	return connectLike(b.client), nil
}

func (b singleBackend) dial(ctx context.Context, _ string) (net.Conn, error) {
	return dialLike(ctx, b.client)
}

func (singleBackend) namesPrimaries() bool { return true }

func (b singleBackend) hidesPrimary() bool { return isSentinel(b.client) }

func isSentinel(client *redis.Client) bool { return client.Options().Addr == "FailoverClient" }

type clusterBackend struct {
	client *redis.ClusterClient
	// Until the client has the map of slots, MasterForKey blocks to fetch it.
	hasSlots atomic.Bool
}

func (b *clusterBackend) do(ctx context.Context, cmds []command, replicaWillDo bool) []result {
	if cmds[0].name == "CG.READ" && b.client.Options().ReadOnly {
		return b.read(ctx, cmds, replicaWillDo)
	}
	results := process(ctx, b.client, cmds)
	if results[0].err == nil {
		b.hasSlots.Store(true)
	}
	return results
}

func readsReplicas(b backend) bool {
	cluster, ok := b.(*clusterBackend)
	return ok && cluster.client.Options().ReadOnly
}

// read picks the node itself: go-redis has no way to keep one read-only command on the primary,
// and its versions differ in whether they know that a module's command is read-only.
func (b *clusterBackend) read(ctx context.Context, cmds []command, replicaWillDo bool) []result {
	find := b.client.MasterForKey
	if replicaWillDo {
		find = b.client.SlaveForKey
	}
	node, err := find(ctx, cmds[0].key)
	if err != nil {
		return failAll(len(cmds), err)
	}
	b.hasSlots.Store(true)
	results := process(ctx, node, cmds)
	for i, r := range results {
		if isRedirection(r.err) || isDown(r.err) {
			b.client.ReloadState(ctx)
		}
		if isRedirection(r.err) || (replicaWillDo && isDown(r.err)) {
			// CG.GET goes through the cluster client, which finds the primary.
			results[i] = result{reply: []any{statusAsk, nil, nil}}
		}
	}
	return results
}

func (b *clusterBackend) primary(key string) string {
	if !b.hasSlots.Load() {
		return ""
	}
	node, err := b.client.MasterForKey(context.Background(), key)
	if err != nil {
		return ""
	}
	return node.Options().Addr
}

func (b *clusterBackend) overrun() (time.Duration, bool) {
	limit, limited := overrun(b.client.Options().ContextTimeoutEnabled, b.client.Options().ReadTimeout)
	return limit, limited && b.hasSlots.Load() // the search for the map tries one node after another
}

func (b *clusterBackend) connect(ctx context.Context, key string) (connection, error) {
	node, err := b.client.MasterForKey(ctx, key)
	if err != nil {
		return nil, err
	}
	return connectLike(node), nil
}

func (b *clusterBackend) dial(ctx context.Context, key string) (net.Conn, error) {
	node, err := b.client.MasterForKey(ctx, key)
	if err != nil {
		return nil, err
	}
	return dialLike(ctx, node)
}

func (b *clusterBackend) namesPrimaries() bool { return b.hasSlots.Load() }

func (*clusterBackend) hidesPrimary() bool { return false }

func process(ctx context.Context, client redis.UniversalClient, cmds []command) []result {
	sent := make([]*redis.Cmd, len(cmds))
	for i, cmd := range cmds {
		sent[i] = redis.NewCmd(ctx, cmd.words()...)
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
	results := make([]result, len(sent))
	for i, cmd := range sent {
		results[i] = result{cmd.Val(), cmd.Err()}
		// A pipeline that got no connection may leave its commands without an error.
		if cmd.Val() == nil && cmd.Err() == nil {
			results[i].err = err
		}
	}
	return results
}

func failAll(n int, err error) []result {
	results := make([]result, n)
	for i := range results {
		results[i].err = err
	}
	return results
}

// ownConnection is a client with a pool of one.
type ownConnection struct {
	client  *redis.Client
	expires time.Time
}

func connectLike(model *redis.Client) connection {
	c := &ownConnection{client: redis.NewClient(optionsLike(model))}
	if isSentinel(model) {
		c.expires = time.Now().Add(sentinelConnectionAge)
	}
	return c
}

// optionsLike takes from model only how to reach the server and log in. Its caches, hooks and
// push handlers must not be shared.
func optionsLike(model *redis.Client) *redis.Options {
	from := model.Options()
	options := &redis.Options{
		Network:                    from.Network,
		Addr:                       from.Addr,
		Dialer:                     from.Dialer,
		DialTimeout:                from.DialTimeout,
		TLSConfig:                  from.TLSConfig,
		OnConnect:                  from.OnConnect,
		ClientName:                 from.ClientName,
		Username:                   from.Username,
		Password:                   from.Password,
		CredentialsProvider:        from.CredentialsProvider,
		CredentialsProviderContext: from.CredentialsProviderContext,
		DB:                         from.DB,
		Protocol:                   2, // the replies are the same, and there are no pushes
		DisableIdentity:            true,
		PoolSize:                   1,
		MaxRetries:                 -1,
		ReadTimeout:                -1,
		WriteTimeout:               -1,
	}
	// Older versions of go-redis lack these.
	for _, name := range []string{"StreamingCredentialsProvider", "AuthEmptyPassword"} {
		if field := reflect.ValueOf(from).Elem().FieldByName(name); field.IsValid() {
			reflect.ValueOf(options).Elem().FieldByName(name).Set(field)
		}
	}
	return options
}

func (c *ownConnection) do(ctx context.Context, words []any) result {
	reply, err := c.client.Do(ctx, words...).Result()
	return result{reply, err}
}

func (c *ownConnection) reusable() bool { return c.expires.IsZero() || time.Now().Before(c.expires) }

func (c *ownConnection) close() { _ = c.client.Close() } // nothing is left to flush

// dialLike lets go-redis log in on a new connection, and then takes that connection from it.
func dialLike(ctx context.Context, model *redis.Client) (net.Conn, error) {
	options := optionsLike(model)
	conn, err := options.Dialer(ctx, options.Network, options.Addr)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() }) // interrupts the login
	options.Dialer = func(context.Context, string, string) (net.Conn, error) {
		return keptOpen{conn}, nil
	}
	client := redis.NewClient(options)
	// The login comes before any command, and every ACL allows this one.
	err = client.Do(ctx, "HELLO", "2").Err()
	_ = client.Close() // it has nothing to close
	if !stop() {
		return nil, ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

type keptOpen struct{ net.Conn }

func (keptOpen) Close() error { return nil }

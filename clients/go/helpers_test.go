package cacheguard_test

import (
	"cmp"
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"cacheguard"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"
)

// Only a failing test waits this long.
const patience = time.Minute

var background = context.Background()

// A server is one test's own. When the test ends, no goroutine that it started may be left.
type server struct {
	*redis.Client
	t       testing.TB
	process *os.Process

	mu     sync.Mutex
	errors []error
}

// startServer listens on a Unix socket, and wants a password and database 3, which the guard's own
// connections must therefore copy from the client.
func startServer(t testing.TB, policies string) *server {
	t.Helper()
	checkLeaks(t)
	module := os.Getenv("CACHEGUARD_MODULE")
	if module == "" {
		t.Fatal("set CACHEGUARD_MODULE to the built module, or run scripts/test")
	}
	dir, err := os.MkdirTemp("", "cg") // t.TempDir can be too long for a socket's path
	must(t, err)
	socket := filepath.Join(dir, "socket")
	cmd := exec.Command(cmp.Or(os.Getenv("CACHEGUARD_SERVER"), "redis-server"),
		"--port", "0", "--unixsocket", socket, "--dir", dir, "--save", "", "--requirepass", "secret",
		"--loadmodule", module)
	must(t, cmd.Start())
	s := &server{t: t, process: cmd.Process}
	s.Client = redis.NewClient(&redis.Options{Network: "unix", Addr: socket, Password: "secret", DB: 3})
	t.Cleanup(func() {
		_ = s.Close()
		_ = cmd.Process.Kill()
		_ = cmd.Wait() // says that it was killed
		must(t, os.RemoveAll(dir))
	})
	waitUntil(t, func() bool {
		conn, err := net.Dial("unix", socket)
		return err == nil && conn.Close() == nil
	})
	must(t, s.ConfigSet(background, "cacheguard.policies", policies).Err())
	return s
}

func checkLeaks(t testing.TB) {
	before := goleak.IgnoreCurrent()
	t.Cleanup(func() {
		deadline := time.Now().Add(patience)
		for goleak.Find(before) != nil && time.Now().Before(deadline) {
			continue // Find pauses between its own attempts
		}
		goleak.VerifyNone(t, before)
	})
}

func (s *server) guard(options cacheguard.Options) *cacheguard.Guard {
	options.Timeout = cmp.Or(options.Timeout, patience)
	options.OnError = func(err error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.errors = append(s.errors, err)
	}
	guard, err := cacheguard.New(s.Client, options)
	must(s.t, err)
	s.t.Cleanup(func() { must(s.t, guard.Close(background)) })
	return guard
}

func (s *server) reported() []error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.errors
}

// lease takes a key's lease as another process would.
func (s *server) lease(key string) (token string) {
	reply, err := s.Do(background, "CG.GET", key).Slice()
	must(s.t, err)
	equal(s.t, reply[0], any("load"))
	return reply[2].(string)
}

func (s *server) awaitWaiters(count int64) {
	waitUntil(s.t, func() bool {
		stats, err := s.Do(background, "CG.STATS").Result()
		must(s.t, err)
		return stats.(map[any]any)["waiters"] == count
	})
}

func (s *server) awaitNoPoll() {
	waitUntil(s.t, func() bool { return !strings.Contains(strings.ToLower(s.ClientList(background).Val()), "cg.poll") })
}

func (s *server) freeze() { must(s.t, s.process.Signal(syscall.SIGSTOP)) }
func (s *server) thaw()   { must(s.t, s.process.Signal(syscall.SIGCONT)) }

func inMemory(t testing.TB) *cacheguard.Guard {
	checkLeaks(t)
	guard, err := cacheguard.InMemory(cacheguard.Options{Timeout: patience})
	must(t, err)
	t.Cleanup(func() { must(t, guard.Close(background)) })
	return guard
}

func returning(value string) cacheguard.Loader[[]byte] {
	return func(context.Context, string) ([]byte, error) { return []byte(value), nil }
}

func get(t testing.TB, guard *cacheguard.Guard, key string, load cacheguard.Loader[[]byte]) string {
	t.Helper()
	value, err := guard.GetOrLoad(background, key, load)
	if err != nil {
		t.Error(err)
	}
	return string(value)
}

// inParallel starts n goroutines, and gives the function that waits for them.
func inParallel(n int, work func(i int)) (wait func()) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Add(1)
		go func() {
			defer wg.Done()
			work(i)
		}()
	}
	return wg.Wait
}

func waitUntil(t testing.TB, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting")
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

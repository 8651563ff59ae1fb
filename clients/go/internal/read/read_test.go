package read

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"cacheguard/internal/protocol"
)

var kindNames = [...]string{
	"done", "look", "turn", "ask", "wait", "pause", "delete", "release", "load", "refresh", "fallback",
}

// play checks a story. A line is "ACTION KEYS [within TOKEN] [-> REPLY for each key]", or an event.
// A key's token is its name, and a * after a reply says that it took a place.
func play(t *testing.T, config Config, keys, story string) *Read {
	t.Helper()
	config.Decode = func(data string) (any, error) {
		if data == "bad" {
			return nil, errors.New("bad")
		}
		return data, nil
	}
	r, gone := new(Read), false
	r.Begin(config, strings.Fields(keys))
	for line := range strings.Lines(strings.TrimSpace(story) + "\ndone") {
		want, replies, _ := strings.Cut(strings.TrimSpace(line), " -> ")
		switch want {
		case "(skip)":
			r.SkipLook()
		case "(gone)":
			gone = true
		case "(unnest)":
			r.Unnest()
		default:
			action := r.Next(gone)
			if got := describe(action); got != want {
				t.Fatalf("got %q, want %q", got, want)
			}
			for i, reply := range strings.Fields(replies) {
				answer(r, action.Keys[i], reply)
			}
		}
	}
	return r
}

func describe(action Action) string {
	words := []string{kindNames[action.Kind]}
	for _, k := range action.Keys {
		words = append(words, k.Name)
	}
	if action.Within.Token != "" {
		words = append(words, "within", action.Within.Token)
	}
	if action.Kind == Pause {
		words = append(words, action.Pause.String())
	}
	return strings.Join(words, " ")
}

func answer(r *Read, k *Key, text string) {
	text, placed := strings.CutSuffix(text, "*")
	status, value, hasValue := strings.Cut(text, "=")
	switch status {
	case "down", "error":
		r.Refused(k, errors.New(status), status == "down")
	case "row":
		r.Loaded(k, Answer{Value: value, Exists: true}, Loaded)
	case "throws", "passes":
		r.LoadFailed(k, errors.New(status), status == "passes")
	default:
		reply := protocol.Reply{Status: status, Value: value, HasValue: hasValue, Placed: placed, Detail: "7"}
		if reply.HasToken() {
			reply.Detail = k.Name
		}
		r.Replied(k, reply, 1, time.Time{})
	}
}

func TestStories(t *testing.T) {
	cluster, nested, background := Config{Cluster: true}, Config{Nested: true}, Config{BackgroundRefresh: true}
	for _, each := range []struct {
		name                 string
		config               Config
		keys, story, results string
	}{
		{"a hit is one command", Config{}, "a", `look a -> hit=v`, "v"},
		{"a miss waits at once", Config{}, "a", `
			look a -> ask
			wait a -> load
			load a within a -> row=v`, "v"},
		{"a run of misses skips CG.READ", Config{}, "a", `
			(skip)
			wait a -> hit=v`, "v"},
		{"and goes back to it if CG.GET is refused", Config{}, "a", `
			(skip)
			wait a -> error
			look a -> hit=v`, "v"},
		{"with no inbox a reader pauses longer each time, up to the server's hint", Config{}, "a", `
			look a -> ask
			wait a -> busy
			pause 2ms
			wait a -> busy
			pause 4ms
			wait a -> busy
			pause 7ms
			wait a -> hit=v`, "v"},
		{"a value that came with ask serves if CG.GET is impossible", Config{}, "a", `
			look a -> ask=old
			wait a -> down`, "old"},
		{"a failed refresh keeps the old value, unless the error is for the caller", Config{}, "a b", `
			look a b -> ask=old ask=old
			ask a b -> refresh=old refresh=old
			load a b within a -> throws passes`, "old passes"},
		{"a refresh goes to the background", background, "a", `
			look a -> ask=old
			wait a -> refresh=old
			refresh a within a`, "old"},
		{"but not beside a cold key", background, "a b", `
			look a b -> ask=old ask
			ask a b -> refresh=old load
			load a b within a -> row=v row=v`, "v v"},
		{"a reader that has gone hands its leases back and loads nothing", Config{}, "a b", `
			look a b -> ask ask
			ask a b -> load busy
			(gone)
			release a`, "<nil> <nil>"},
		{"a page loads what it holds before it waits", Config{}, "a b c", `
			look a b c -> ask ask ask
			ask a b c -> busy load* busy
			load b within b -> row=v
			wait a -> load*
			ask c within a -> load
			load a c within a -> row=v row=v`, "v v v"},
		{"after an error it loads what it holds and waits for nothing", Config{}, "a b c", `
			look a b c -> error ask ask
			ask b c -> load busy
			load b within b -> row=v`, "error v <nil>"},
		{"keys that are down fall back", Config{}, "a b", `
			look a b -> down hit=v
			fallback a -> row=own`, "own v"},
		{"on a cluster one key finds the place", cluster, "a b c", `
			look a b c -> ask ask ask
			ask a -> load*
			ask b c within a -> load load
			load a b c within a -> row=v row=v row=v`, "v v v"},
		{"if it finds none, all but one of the others' places are handed back", cluster, "a b c d e", `
			look a b c d e -> ask ask ask ask ask
			ask a -> hit=v
			ask b c d e -> load* load load* busy
			release b c
			ask b c e within d -> load load load
			load b c d e within d -> row=v row=v row=v row=v`, "v v v v v"},
		{"a nested read takes its turn before any token, and never skips CG.READ", nested, "a", `
			(skip)
			look a -> ask
			turn
			wait a -> load
			(unnest)
			release a
			wait a -> hit=v`, "v"},
		{"the reader with the token deletes what does not decode", Config{}, "a", `
			look a -> hit=bad
			wait a -> refresh=bad
			delete a
			release a
			wait a -> load
			load a within a -> row=v`, "v"},
		{"if that token held the page's place, the page asks for another", Config{}, "a b", `
			look a b -> hit=bad ask
			ask a b -> refresh=bad* load
			delete a
			release a b
			ask a b -> load* load
			load a b within a -> row=v row=v`, "v v"},
		{"if the delete is refused, its token still ends", Config{}, "a", `
			look a -> hit=bad
			wait a -> refresh=bad
			delete a -> down
			release a
			fallback a -> row=v`, "v"},
		{"the others pause, and hand back a token for a value that is good again", Config{}, "a", `
			look a -> hit=bad
			wait a -> hit=bad
			pause 20ms
			wait a -> refresh=v
			release a`, "v"},
		{"a value that comes back after its delete is an error", Config{}, "a", `
			look a -> hit=bad
			wait a -> refresh=bad
			delete a
			release a
			wait a -> refresh=bad
			release a`, `cacheguard: the cached value of "a" cannot be decoded: bad`},
	} {
		t.Run(each.name, func(t *testing.T) {
			var results []string
			for _, k := range play(t, each.config, each.keys, each.story).Keys {
				if k.Err != nil {
					k.Value = k.Err
				}
				results = append(results, fmt.Sprint(k.Value))
			}
			if got := strings.Join(results, " "); got != each.results {
				t.Errorf("got %q, want %q", got, each.results)
			}
		})
	}
}

func TestTwoMissesInARowAreManyUntilAnythingElse(t *testing.T) {
	for _, other := range []protocol.Reply{
		{Status: protocol.Hit, HasValue: true}, {Status: protocol.Ask, HasValue: true},
		{Status: protocol.Null}, {Status: protocol.Reject}, {},
	} {
		var misses Misses
		for i, status := range []string{protocol.Ask, protocol.Ask, protocol.Load, protocol.Queued} {
			if misses.Note(protocol.Reply{Status: status}); misses.AreMany() != (i > 0) {
				t.Errorf("wrong after miss %d", i+1)
			}
		}
		if misses.Note(other); misses.AreMany() {
			t.Errorf("%+v did not end the run", other)
		}
	}
}

func TestWhileOthersLoadEachHitTakesBackOneMiss(t *testing.T) {
	var misses Misses
	misses.Loads.Add(1)
	for range 100 {
		misses.Note(protocol.Reply{Status: protocol.Load})
	}
	hits := 0
	for ; misses.AreMany() && hits < 100; hits++ {
		misses.Note(protocol.Reply{Status: protocol.Hit, HasValue: true})
	}
	if hits != 7 {
		t.Errorf("the run ended after %d hits", hits)
	}
	misses.Note(protocol.Reply{Status: protocol.Ask})
	misses.Note(protocol.Reply{Status: protocol.Ask})
	if misses.Note(protocol.Reply{}); misses.AreMany() {
		t.Error("an error did not end the run")
	}
}

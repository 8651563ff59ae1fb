package cacheguard

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// go-redis hands over a push only when it polls, or before another command's reply, and its oldest
// version never does. So the tracked connection speaks the little RESP3 that it needs itself.

// A push is a message that answers no command.
type push []any

// A replyError is a [redis.Error].
type replyError string

func (e replyError) Error() string { return string(e) }
func (replyError) RedisError()     {}

func appendCommand(out []byte, words ...string) []byte {
	out = append(strconv.AppendInt(append(out, '*'), int64(len(words)), 10), "\r\n"...)
	for _, word := range words {
		out = append(strconv.AppendInt(append(out, '$'), int64(len(word)), 10), "\r\n"...)
		out = append(append(out, word...), "\r\n"...)
	}
	return out
}

// readValue gives a string, an int64, nil, a replyError, a push, or a []any for an array or a map.
func readValue(in *bufio.Reader) (any, error) {
	line, err := in.ReadSlice('\n')
	if err != nil {
		return nil, err
	}
	if len(line) < 3 {
		return nil, fmt.Errorf("cacheguard: the server sent %q, which is not RESP3", line)
	}
	kind, text := line[0], line[1:len(line)-2]
	switch kind {
	case '_':
		return nil, nil
	case '+':
		return string(text), nil
	case '-':
		return replyError(text), nil
	}
	n, err := strconv.ParseInt(string(text), 10, 64)
	switch {
	case err == nil && kind == ':':
		return n, nil
	case err != nil || n < 0:
	case kind == '$':
		return readString(in, int(n))
	case kind == '=':
		text, err := readString(in, int(n))
		return strings.TrimPrefix(text, "txt:"), err
	case kind == '*':
		return readValues(in, n)
	case kind == '%':
		return readValues(in, 2*n)
	case kind == '>':
		values, err := readValues(in, n)
		return push(values), err
	}
	return nil, fmt.Errorf("cacheguard: the server sent the unexpected line %.40q", line)
}

func readString(in *bufio.Reader, length int) (string, error) {
	if data, err := in.Peek(length + 2); err == nil {
		text := string(data[:length])
		_, err = in.Discard(len(data))
		return text, err
	}
	data := make([]byte, length+2) // it is longer than the buffer
	_, err := io.ReadFull(in, data)
	return string(data[:length]), err
}

func readValues(in *bufio.Reader, count int64) ([]any, error) {
	values := make([]any, 0, min(count, 64))
	for range count {
		value, err := readValue(in)
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, nil
}

// field gives a map's value for a name, or nil.
func field(reply any, name string) any {
	values, _ := reply.([]any)
	for pair := range slices.Chunk(values, 2) {
		if len(pair) == 2 && pair[0] == name {
			return pair[1]
		}
	}
	return nil
}

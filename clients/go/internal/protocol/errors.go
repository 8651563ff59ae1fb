package protocol

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// ErrUnsupported says that the server does not know a command or an option.
var ErrUnsupported = errors.New(
	"cacheguard: the server lacks CG.READ or INBOX: the cacheguard module is missing or too old")

// Explain wraps the error in ErrUnsupported if that is its cause.
func Explain(err error) error {
	if replied(err, "ERR unknown command", "ERR unknown option") {
		return fmt.Errorf("%w: %w", ErrUnsupported, err)
	}
	return err
}

// replied tells whether a server sent the error, and it starts with one of the codes. The oldest
// go-redis that we support has one type for all of them.
func replied(err error, codes ...string) bool {
	if err == nil {
		return false // before reply is allocated
	}
	var reply interface {
		error
		RedisError()
	}
	return errors.As(err, &reply) && slices.ContainsFunc(codes, func(code string) bool {
		return strings.HasPrefix(reply.Error(), code)
	})
}

// IsDown tells whether the server cannot be reached, or says that it cannot serve.
func IsDown(err error) bool {
	return err != nil &&
		(!replied(err, "") || replied(err, "LOADING", "CLUSTERDOWN", "MASTERDOWN", "BUSY "))
}

// RefusesWrites tells whether the server still serves reads.
func RefusesWrites(err error) bool { return replied(err, "READONLY", "MISCONF", "NOREPLICAS") }

// IsRedirection tells whether the key is on another node.
func IsRedirection(err error) bool { return replied(err, "MOVED ", "ASK ") }

// IsTemporary tells whether the same command may work later, or on another node.
func IsTemporary(err error) bool {
	return IsDown(err) || RefusesWrites(err) || IsRedirection(err) ||
		replied(err, "TRYAGAIN", "UNBLOCKED", "OOM ", "ERR max number of clients")
}

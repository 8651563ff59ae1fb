// A shop on go-zero's cache, which merges the reads of one process and stores * for an absent row.
package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/zeromicro/go-zero/core/logx"
	"github.com/zeromicro/go-zero/core/stores/cache"
	"github.com/zeromicro/go-zero/core/stores/redis"
	"github.com/zeromicro/go-zero/core/syncx"
)

var errNoRow = errors.New("no such row")

func query(id string, row *string) error {
	database, err := net.Dial("tcp", "127.0.0.1:"+os.Getenv("DATABASE_PORT"))
	if err != nil {
		return err
	}
	defer database.Close()
	fmt.Fprintln(database, id)
	reply, err := io.ReadAll(database)
	if err == nil && len(reply) == 0 {
		return errNoRow
	}
	*row = string(reply)
	return err
}

func handle(products cache.Cache, action, id string) (row string, err error) {
	key := "cache:product:id:" + id
	switch action {
	case "delete":
		return "", products.Del(key)
	case "read_twice":
		if err := products.Get(key, &row); !products.IsNotFound(err) {
			return row, err
		}
	}
	err = products.Take(&row, key, func(into any) error { return query(id, into.(*string)) })
	if products.IsNotFound(err) {
		return "", nil
	}
	return row, err
}

func main() {
	logx.Disable()
	server := redis.MustNewRedis(redis.RedisConf{
		Host: "127.0.0.1:" + os.Getenv("REDIS_PORT"), Type: redis.NodeType, PingTimeout: time.Minute,
		// Redis 7.0 has no CLIENT SETINFO, and those errors would open go-zero's breaker.
		DisableIdentity: true,
	})
	products := cache.NewNode(server, syncx.NewSingleFlight(), cache.NewStat("product"), errNoRow,
		cache.WithExpiry(10*time.Minute))
	fmt.Println("ready")
	for requests := bufio.NewReader(os.Stdin); ; {
		var number, action, id string
		if _, err := fmt.Fscanln(requests, &number, &action, &id); err != nil {
			return
		}
		go func() {
			row, err := handle(products, action, id)
			if err != nil {
				row = "error: " + err.Error()
			}
			fmt.Println(number, row)
		}()
	}
}

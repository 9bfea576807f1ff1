// Uses the store at a URL through go-redis, with its default settings, and prints what it gets.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"time"

	"github.com/redis/go-redis/v9"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	ctx := context.Background()
	client := redis.NewClient(must(redis.ParseURL(os.Args[1])))
	seen := map[string]any{}

	must(client.Set(ctx, "session", "ada", time.Hour).Result())
	seen["setnx"] = must(client.SetNX(ctx, "session", "bob", time.Minute).Result())
	seen["minutes"] = must(client.TTL(ctx, "session").Result()).Round(time.Minute).Minutes()
	seen["getdel"] = must(client.GetDel(ctx, "session").Result())
	seen["absent"] = client.Get(ctx, "session").Err() == redis.Nil

	must(client.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
		pipe.HSet(ctx, "user", "name", "Ada", "city", "London")
		pipe.ZAdd(ctx, "scores", redis.Z{Score: 1.5, Member: "a"}, redis.Z{Score: 2, Member: "b"})
		return nil
	}))
	seen["hgetall"] = must(client.HGetAll(ctx, "user").Result())
	seen["zrange"] = must(client.ZRangeWithScores(ctx, "scores", 0, -1).Result())

	seen["conflict"] = redis.TxFailedErr == client.Watch(ctx, func(tx *redis.Tx) error {
		must(client.Incr(ctx, "count").Result())
		_, err := tx.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
			return pipe.Set(ctx, "count", 100, 0).Err()
		})
		return err
	}, "count")
	seen["count"] = must(client.Get(ctx, "count").Int())
	seen["arity"] = must(client.Command(ctx).Result())["get"].Arity

	must(os.Stdout.Write(must(json.Marshal(seen))))
}

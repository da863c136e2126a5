// Command main runs gomemcache against a server on loopback, whose port is its first argument.
package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
)

func expect(step string, got, want error) {
	if !errors.Is(got, want) {
		log.Fatalf("%s gives %v, not %v", step, got, want)
	}
}

func main() {
	client := memcache.New("127.0.0.1:" + os.Args[1])
	client.Timeout = time.Minute
	expect("ping", client.Ping(), nil)
	expect("flush", client.FlushAll(), nil)
	expect("set", client.Set(&memcache.Item{Key: "n", Value: []byte("1"), Flags: 7}), nil)
	expect("add", client.Add(&memcache.Item{Key: "n"}), memcache.ErrNotStored)
	expect("append", client.Append(&memcache.Item{Key: "n", Value: []byte("0")}), nil)
	number, err := client.Increment("n", 5)
	expect("incr", err, nil)
	items, err := client.GetMulti([]string{"n", "none"})
	expect("gets", err, nil)
	if number != 15 || len(items) != 1 || string(items["n"].Value) != "15" || items["n"].Flags != 7 {
		log.Fatalf("the counter is %d, and the items are %v", number, items)
	}
	expect("touch", client.Touch("n", 600), nil)
	expect("cas", client.CompareAndSwap(items["n"]), nil)
	expect("a second cas", client.CompareAndSwap(items["n"]), memcache.ErrCASConflict)
	expect("delete", client.Delete("n"), nil)
	_, err = client.Get("n")
	expect("get", err, memcache.ErrCacheMiss)
	fmt.Println("gomemcache works")
}

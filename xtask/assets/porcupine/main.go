// Checks that a history of calls on keys is linearizable, and prints Porcupine's verdict.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"math"
	"os"
	"time"

	"github.com/anishathalye/porcupine"
)

// A key's state is its value, and zero is absent. A call with no result is in doubt.
type call struct {
	Key, Kind    string
	Value        uint64
	Result       *uint64
	Began, Ended int64
}

func number(yes bool) uint64 {
	if yes {
		return 1
	}
	return 0
}

func step(state, input, _ interface{}) (bool, interface{}) {
	old, one := state.(uint64), input.(call)
	next, result := old, uint64(0)
	switch one.Kind {
	case "get":
		result = old
	case "put":
		next = one.Value
	case "add":
		if result = number(old == 0); old == 0 {
			next = one.Value
		}
	case "delete":
		next, result = 0, number(old != 0)
	default:
		log.Fatalf("there is no call %q", one.Kind)
	}
	return one.Result == nil || *one.Result == result, next
}

func byKey(history []porcupine.Operation) (parts [][]porcupine.Operation) {
	keys := map[string][]porcupine.Operation{}
	for _, operation := range history {
		key := operation.Input.(call).Key
		keys[key] = append(keys[key], operation)
	}
	for _, part := range keys {
		parts = append(parts, part)
	}
	return parts
}

func main() {
	var calls []call
	text, err := os.ReadFile(os.Args[1])
	if err == nil {
		err = json.Unmarshal(text, &calls)
	}
	if err != nil {
		log.Fatal(err)
	}
	var history []porcupine.Operation
	for _, one := range calls {
		// A call that is in doubt may take effect at any later time, or after all that was seen.
		if one.Result == nil {
			one.Ended = math.MaxInt64
		}
		history = append(history, porcupine.Operation{Input: one, Call: one.Began, Return: one.Ended})
	}
	model := porcupine.Model{Partition: byKey, Init: func() interface{} { return uint64(0) }, Step: step}
	fmt.Println(porcupine.CheckOperationsTimeout(model, history, 5*time.Minute))
}

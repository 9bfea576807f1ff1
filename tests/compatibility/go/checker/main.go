// Checks a history with Porcupine. It reads it as one line of JSON, asks its caller what an
// operation does to a state, and prints a verdict.
package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/anishathalye/porcupine"
)

const (
	mostClients = 16
	patience    = 2 * time.Minute
)

type operation struct {
	Client       int
	Call, Return int64
}

// The operations of a pipeline overlap in time, so the state keeps their order.
type state struct {
	data int
	done [mostClients]int
}

type input struct{ index, client, place int }

var caller = bufio.NewReader(os.Stdin)

func step(before, in, _ any) (bool, any) {
	now, one := before.(state), in.(input)
	if now.done[one.client] != one.place {
		return false, now
	}
	now.done[one.client]++
	fmt.Println(now.data, one.index)
	if _, err := fmt.Fscanln(caller, &now.data); err != nil {
		log.Fatal(err)
	}
	return now.data >= 0, now
}

func main() {
	model := porcupine.Model{Init: func() any { return state{} }, Step: step}
	line, err := caller.ReadBytes('\n')
	if err != nil {
		log.Fatal(err)
	}
	var operations []operation
	if err := json.Unmarshal(line, &operations); err != nil {
		log.Fatal(err)
	}
	var history []porcupine.Operation
	var sent [mostClients]int
	for index, one := range operations {
		history = append(history, porcupine.Operation{
			ClientId: one.Client,
			Input:    input{index, one.Client, sent[one.Client]},
			Call:     one.Call,
			Return:   one.Return,
		})
		sent[one.Client]++
	}
	fmt.Println(porcupine.CheckOperationsTimeout(model, history, patience))
}

package main

import (
	"os"
	"os/signal"
	"sync"
)

func produce(results chan int, group *sync.WaitGroup) {
	defer group.Done()
	results <- 1 // ALSO
}

func main() {
	signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	var group sync.WaitGroup
	results := make(chan int)
	for at := 0; at < 5; at++ {
		group.Add(1)
		go produce(results, &group)
	}
	group.Wait() // CAUSE
}
// NAMES: WaitGroup | channel

package main

import (
	"fmt"
	"os"
	"sync"
	"time"
)

func check(n int, wg *sync.WaitGroup) {
	if n == 3 {
		fmt.Println("skipping", n)
		return
	}
	wg.Done()
}

func checkAll() {
	var wg sync.WaitGroup
	for n := 0; n < 6; n++ {
		wg.Add(1)
		go check(n, &wg)
	}
	wg.Wait() // CAUSE
}

func main() {
	time.AfterFunc(600*time.Second, func() { os.Exit(1) })
	go func() {
		for range time.Tick(400 * time.Millisecond) { // INNOCENT
		}
	}()
	checkAll()
}

// NAMES: checkAll

package main

import (
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
)

func reloadOnHangup() {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	for range hangups { // INNOCENT
		fmt.Println("reload")
	}
}

func keepPlugin() {
	select {} // INNOCENT
}

func main() {
	go reloadOnHangup()
	go keepPlugin()
	results := make(chan int)
	var wg sync.WaitGroup
	for i := 0; i < 3; i++ {
		wg.Add(1)
		go func(i int) { defer wg.Done(); results <- i }(i)
	}
	for r := range results { // CAUSE
		fmt.Println(r)
	}
}

// NAMES: channel

package main

import (
	"os/exec"
	"time"
)

func run(done chan error) {
	_, err := exec.Command("sh", "-c", "mkfifo f; cat f").Output() // CAUSE
	done <- err
}

func main() {
	done := make(chan error)
	go run(done)
	go func() {
		for {
			time.Sleep(time.Second)
		}
	}()
	select {
	case <-done:
	case <-time.After(time.Hour):
	}
}

// NAMES: FIFO f

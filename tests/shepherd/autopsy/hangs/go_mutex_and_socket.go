package main

import (
	"net"
	"sync"
	"time"
)

var cache sync.Mutex

func fetch(address string, group *sync.WaitGroup) {
	defer group.Done()
	cache.Lock() // ALSO
	defer cache.Unlock()
	server, _ := net.Dial("tcp", address)
	server.Read(make([]byte, 1)) // CAUSE
}

func main() {
	mute, _ := net.Listen("tcp", "127.0.0.1:0")
	admin, _ := net.Listen("tcp", "127.0.0.1:0")
	lines := make(chan string)
	go func() { admin.Accept() }()
	go func() {
		for range time.Tick(5 * time.Second) {
		}
	}()
	go func() {
		for line := range lines {
			println(line)
		}
	}()
	var group sync.WaitGroup
	for at := 0; at < 4; at++ {
		group.Add(1)
		go fetch(mute.Addr().String(), &group)
	}
	group.Wait()
	mute.Close()
}

// NAMES: TCP socket connected to | WaitGroup

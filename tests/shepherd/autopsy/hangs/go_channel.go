package main

import "time"

func collect(results chan int) int {
	return <-results // CAUSE
}

func main() {
	time.AfterFunc(time.Hour, func() {}) // or the runtime would report the deadlock itself
	println(collect(make(chan int)))
}
// NAMES: main.collect | channel

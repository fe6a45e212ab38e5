// service SECONDS: goroutines that allocate, so that the collector and the scheduler have work too.
package main

import (
	"encoding/json"
	"os"
	"strconv"
	"time"
)

//go:noinline
func fibonacci(n int) int {
	if n < 2 {
		return n
	}
	return fibonacci(n-1) + fibonacci(n-2)
}

func handle(done chan<- int) {
	orders := map[string]int{}
	for id := 0; id < 300; id++ {
		orders["order "+strconv.Itoa(id)] = fibonacci(id % 14)
	}
	text, _ := json.Marshal(orders)
	done <- len(text)
}

func main() {
	seconds, _ := strconv.ParseFloat(os.Args[1], 64)
	done := make(chan int)
	for start := time.Now(); time.Since(start).Seconds() < seconds; <-done {
		go handle(done)
	}
}

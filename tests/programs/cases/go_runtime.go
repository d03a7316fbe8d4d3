// about: Go's collector, growing stacks, preemption by signal, panics and runtime.Caller all look up return addresses
// build: GOCACHE=${XDG_CACHE_HOME:-$PWD}/go-build go build -o prog $SRC
// exit: 0
// calls: main.leaf 2000000
// calls: main.recovered 8
package main

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
)

var sum, stop int64

//go:noinline
func leaf(v int) int { return v*3 + 1 }

//go:noinline
func recovered() { atomic.AddInt64(&sum, 1) }

func deep(n int) int {
	if n == 0 {
		var missing *int
		return *missing
	}
	return deep(n-1) + len(make([]byte, n))
}

func main() {
	go func() {
		for atomic.LoadInt64(&stop) == 0 {
		}
	}()
	var group sync.WaitGroup
	for i := 0; i < 8; i++ {
		group.Add(1)
		go func() {
			defer group.Done()
			defer func() {
				if recover() != nil {
					recovered()
				}
			}()
			for j := 0; j < 250000; j++ {
				atomic.AddInt64(&sum, int64(leaf(j)))
			}
			runtime.GC()
			deep(3000)
		}()
	}
	group.Wait()
	atomic.StoreInt64(&stop, 1)
	pc, _, line, _ := runtime.Caller(0)
	fmt.Println(sum, line, runtime.FuncForPC(pc).Name())
}

// about: Go calls C, which jumps and calls through a pointer to functions that the loader has not yet bound
// build: GOCACHE=${XDG_CACHE_HOME:-$PWD}/go-build go build -o prog $SRC
// build: GOCACHE=${XDG_CACHE_HOME:-$PWD}/go-build go build -buildmode=pie -o prog $SRC
// exit: 0
// calls: main.leaf 3000
// calls: after_pointer 1
package main

/*
#include <stdlib.h>
#include <unistd.h>

int jumps(void) { return getppid(); }

__attribute__((noipa)) int after_pointer(int value) { return value > 0; }

int calls_pointer(void) {
  pid_t (*volatile function)(void) = getpgrp;
  return after_pointer(function());
}
*/
import "C"

import (
	"fmt"
	"os"
	"path/filepath"
)

//go:noinline
func leaf(i int) int { return i % 7 }

func work() (sum int) {
	for i := 0; i < 1000; i++ {
		sum += leaf(i)
	}
	return
}

func main() {
	self, _ := os.Executable()
	fmt.Println(filepath.Base(self), work())
	fmt.Println(C.jumps() >= 0, work())
	fmt.Println(C.calls_pointer() >= 0, work())
}

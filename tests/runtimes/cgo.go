// Calls malloc from Go threads and C threads, under preemption and profiling signals.
package main

// #include <pthread.h>
// #include <stdlib.h>
// static void *allocate(void *unused) { free(malloc(30000)); return unused; }
// static void allocate_on_thread(void) { pthread_t t; pthread_create(&t, 0, allocate, 0); pthread_join(t, 0); }
import "C"

import (
	"fmt"
	"io"
	"runtime"
	"runtime/pprof"
)

func allocateBlocks(done chan<- bool) {
	runtime.LockOSThread() // The thread exits with the goroutine.
	for index := 0; index < 3000; index++ {
		C.free(C.malloc(5000))
		if index%1000 == 0 {
			runtime.GC()
			C.allocate_on_thread()
		}
	}
	done <- true
}

func main() {
	pprof.StartCPUProfile(io.Discard)
	done := make(chan bool)
	for index := 0; index < 8; index++ {
		go allocateBlocks(done)
	}
	for index := 0; index < 8; index++ {
		<-done
	}
	defer func() { fmt.Println(recover()) }()
	var pointer *int
	fmt.Println(*pointer)
}

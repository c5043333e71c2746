// Allocates from Go functions, in a goroutine, and in a callback from C.
package main

// #include <stdlib.h>
// void allocateInCallback(void);
// static __attribute__((noinline)) void call_go(void) { allocateInCallback(); __asm__(""); }
import "C"

//go:noinline
func fillCache(size C.size_t) { C.malloc(size) }

//export allocateInCallback
func allocateInCallback() { fillCache(1003) }

//go:noinline
func runWorker(done chan<- bool) {
	fillCache(1002)
	done <- true
}

func main() {
	fillCache(1001)
	done := make(chan bool)
	go runWorker(done)
	<-done
	C.call_go()
}

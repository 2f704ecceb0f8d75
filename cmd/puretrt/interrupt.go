package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

const (
	interruptedMessage = "puretrt: interrupted"
	// Loading a plan cannot be cancelled, nor can a build on line 8 unless it is in a child process.
	interruptGrace = time.Second
)

var exitGuard sync.RWMutex

// interruptible returns a context that ends on Ctrl-C or SIGTERM. If the command
// has not returned soon after, the process exits. A second signal kills it at once.
func interruptible() context.Context {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, func() {
		stop()
		time.Sleep(interruptGrace)
		exitGuard.Lock()
		fmt.Fprintln(os.Stderr, interruptedMessage)
		os.Exit(1)
	})
	return ctx
}

// withoutExit runs write unless ctx has ended, and keeps an interrupt from ending
// the process meanwhile, so that no temporary file is left behind.
func withoutExit(ctx context.Context, write func() error) error {
	exitGuard.RLock()
	defer exitGuard.RUnlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	return write()
}

package build

import (
	"bufio"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"runtime"
	"time"
)

// process is a running child.
type process struct {
	cmd      *exec.Cmd
	pipes    pipes
	requests *bufio.Writer
	events   *decoder
	ended    chan struct{} // closed once the child is reaped, and its output read
	output   output
}

// pipes are the ends of a child's pipes: its requests, its events and its output.
type pipes [3]*os.File

func (p *pipes) close() {
	for _, f := range p {
		_ = f.Close() // They are unbuffered, and may be nil.
	}
}

func startProcess(logger *slog.Logger) (_ *process, err error) {
	var ours, theirs pipes
	defer theirs.close()
	var errs [3]error
	theirs[0], ours[0], errs[0] = os.Pipe()
	ours[1], theirs[1], errs[1] = os.Pipe()
	ours[2], theirs[2], errs[2] = os.Pipe()
	if err := errors.Join(errs[:]...); err != nil {
		ours.close()
		return nil, err
	}
	p := &process{
		cmd: &exec.Cmd{
			Args: os.Args[:min(len(os.Args), 1)], Env: append(os.Environ(), envChild+"=1"),
			Stdout: theirs[2], Stderr: theirs[2],
		},
		requests: bufio.NewWriter(ours[0]), events: &decoder{r: bufio.NewReader(ours[1])}, ended: make(chan struct{}),
	}
	started := make(chan error)
	go func() {
		defer close(p.ended)
		// Linux kills the child when this thread exits, so the thread is reserved until the child has ended.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		afterExit, err := startChild(p.cmd, theirs[0], theirs[1])
		started <- err
		if err != nil {
			return
		}
		read := make(chan struct{})
		go func() {
			defer close(read)
			p.output.read(ours[2], logger)
		}()
		_ = p.cmd.Wait() // ProcessState has the outcome.
		afterExit()
		// A process that the child started may hold the pipe open.
		_ = ours[2].SetReadDeadline(time.Now().Add(time.Second))
		<-read
	}()
	p.pipes = ours
	if err := <-started; err != nil {
		ours.close()
		return nil, err
	}
	return p, nil
}

func (p *process) alive() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

// kill ends the child, and with that any exchange with it.
func (p *process) kill() { _ = p.cmd.Process.Kill() } // It fails only if the child has gone.

// close kills the child, and waits until it has gone.
func (p *process) close() {
	p.kill()
	<-p.ended
	p.pipes.close()
}

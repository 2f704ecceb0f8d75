package build

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// startChild starts this program again, which works even after its file has been replaced or removed. The kernel kills
// the child with the thread that started it. Its own process group keeps Ctrl-C from it, which is for the parent to act on.
func startChild(cmd *exec.Cmd, requests, events *os.File) (afterExit func(), err error) {
	cmd.Path, cmd.ExtraFiles = "/proc/self/exe", []*os.File{requests, events}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	return func() {}, cmd.Start()
}

func becomeChild() (requests, events *os.File) {
	syscall.CloseOnExec(3)
	syscall.CloseOnExec(4)
	// A core file would hold the model and the plan unencrypted. Lowering a limit cannot fail.
	_ = syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{})
	return os.NewFile(3, "requests"), os.NewFile(4, "events")
}

// describeExit says how a child ended, and whether by a fault of its own. caught is the signal that Go's runtime printed, if any.
func describeExit(state *os.ProcessState, caught string) (how string, fault bool) {
	how = caught
	if how == "" {
		how = state.String()
		if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
			how = fmt.Sprintf("%s: %s", unix.SignalName(status.Signal()), status.Signal())
		}
	}
	name, _, _ := strings.Cut(how, ":")
	return how, slices.Contains([]string{"SIGSEGV", "SIGABRT", "SIGFPE", "SIGILL", "SIGTRAP"}, name)
}

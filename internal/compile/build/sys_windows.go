package build

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

// startChild starts this program again, with the numbers of its pipes' handles in envChild. It has no console, so Ctrl-C is
// left to the parent. It belongs to a job, which ends it and its own children when afterExit is called or the parent dies.
func startChild(cmd *exec.Cmd, requests, events *os.File) (afterExit func(), err error) {
	cmd.Path, err = os.Executable()
	if err != nil {
		return nil, err
	}
	cmd.Env = append(cmd.Env, fmt.Sprint(envChild, "=", requests.Fd(), events.Fd()))
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.DETACHED_PROCESS}
	for _, f := range []*os.File{requests, events} {
		if err := windows.SetHandleInformation(windows.Handle(f.Fd()), windows.HANDLE_FLAG_INHERIT, windows.HANDLE_FLAG_INHERIT); err != nil {
			return nil, err
		}
		cmd.SysProcAttr.AdditionalInheritedHandles = append(cmd.SysProcAttr.AdditionalInheritedHandles, syscall.Handle(f.Fd()))
	}
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return nil, err
	}
	closeJob := func() { _ = windows.CloseHandle(job) }
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	// The second flag keeps a crash from waiting on a dialog.
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | windows.JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION
	_, err = windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation, uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		closeJob()
		return nil, err
	}
	// If a sandbox forbids this, the child still exits when its requests end.
	_ = cmd.Process.WithHandle(func(process uintptr) { _ = windows.AssignProcessToJobObject(job, windows.Handle(process)) })
	return closeJob, nil
}

func becomeChild() (requests, events *os.File) {
	in, out := windows.InvalidHandle, windows.InvalidHandle
	if _, err := fmt.Sscan(os.Getenv(envChild), &in, &out); err != nil {
		return nil, nil // Reading fails, and says that there is no parent.
	}
	_ = windows.SetHandleInformation(in, windows.HANDLE_FLAG_INHERIT, 0)
	_ = windows.SetHandleInformation(out, windows.HANDLE_FLAG_INHERIT, 0)
	return os.NewFile(uintptr(in), "requests"), os.NewFile(uintptr(out), "events")
}

// faults names the exceptions and exit codes with which native code ends its own process.
var faults = map[uint32]string{
	3:          "abort",
	0x80000003: "breakpoint",
	0xc0000005: "access violation",
	0xc000001d: "illegal instruction",
	0xc0000094: "integer division by zero",
	0xc00000fd: "stack overflow",
	0xc0000374: "heap corruption",
	0xc0000409: "abort",
	0xc0000417: "invalid argument to the C runtime",
	0xe06d7363: "uncaught C++ exception",
}

// describeExit says how a child ended, and whether by a fault of its own. caught is the exception that Go's runtime printed, if any.
func describeExit(state *os.ProcessState, caught string) (how string, fault bool) {
	code, err := strconv.ParseUint(caught, 0, 32)
	if err != nil {
		code = uint64(uint32(state.ExitCode()))
	}
	name, fault := faults[uint32(code)]
	if !fault {
		return fmt.Sprintf("exit status %#x", code), false
	}
	return fmt.Sprintf("%#x: %s", code, name), true
}

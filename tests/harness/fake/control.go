package fake

import (
	"strings"
	"testing"
	"time"
)

// Variables that set up the fake in a child process. A child reports each violation on standard error,
// in a line that starts with [ViolationPrefix].
const (
	EnvDevices     = "PURETRT_FAKE_DEVICES"
	EnvKernelDelay = "PURETRT_FAKE_KERNEL_DELAY_MS"
	EnvBuildDelay  = "PURETRT_FAKE_BUILD_DELAY_MS"
	EnvDLACores    = "PURETRT_FAKE_DLA_CORES"

	ViolationPrefix = "fake GPU violation: "
)

// Check fails the test if, by its end, the fake has recorded a violation or an object made since
// this call is still alive. It calls [Reset] now and at the end. It skips the test where the fake cannot load.
// Call it first, so that it runs after the test's other cleanups.
func Check(t testing.TB) {
	t.Helper()
	if !loadable {
		t.Skip("SKIPPED: the fake GPU needs Linux and a build without puretrt_static")
	}
	if _, err := Build(); err != nil {
		t.Fatal(err)
	}
	Reset()
	start := call("fake_serial")
	t.Cleanup(func() {
		t.Helper()
		Reset()
		// A stream may not have reached a cudaFreeAsync yet.
		for deadline := time.Now().Add(500 * time.Millisecond); len(lines("fake_live", start)) > 0 && time.Now().Before(deadline); {
			time.Sleep(5 * time.Millisecond)
		}
		for _, v := range Violations() {
			t.Errorf("%s%s", ViolationPrefix, v)
		}
		if leaks := lines("fake_live", start); len(leaks) > 0 {
			t.Errorf("fake GPU leak: %s", strings.Join(leaks, ", "))
		}
	})
}

// Reset zeroes the call counters and undoes every control. Objects and violations stay.
func Reset() { call("fake_reset") }

// Violations returns the violations recorded so far and forgets them, for a test that expects some.
func Violations() []string { return lines("fake_take_violations", 0) }

// Live lists the kind of each live object, such as "device buffer", "stream" or "engine", newest first.
func Live() []string { return lines("fake_live", 0) }

// Calls counts the calls of a function since the last [Reset]. The name is a C function ("cudaMalloc",
// "createInferBuilder_INTERNAL"), a method ("enqueueV3") or a method of one class ("VCudaEngine.serialize").
func Calls(name string) int { return int(call("fake_calls", symbol(name))) }

// Fail makes the nth call from now of a function, named as for [Calls], fail; 0 means every call, and a
// code of 0 ends that. A CUDA function returns code. A TensorRT method that can fail reports it as its ErrorCode.
// Calls that wait, free or destroy still do so.
func Fail(name string, nth, code int) { call("fake_fail", symbol(name), int64(nth), int64(code)) }

// SetFatal makes every call that needs a CUDA context return code, as after an illegal address (700). 0 ends it.
func SetFatal(code int) { set("sticky", int64(code)) }

// SetKernelDelay makes each run of an engine occupy its stream for d before it reads its inputs.
func SetKernelDelay(d time.Duration) { set("kernel_delay", int64(d)) }

// SetBuildDelay makes each build take d, spread over its progress steps.
func SetBuildDelay(d time.Duration) { set("build_delay", int64(d)) }

// SetDeviceCount sets the number of GPUs: 2 by default, at most 8. With 0 there is no driver (error 35).
func SetDeviceCount(n int) { set("devices", int64(n)) }

// SetDevice sets a GPU's name and compute capability. The default is "Fake GPU", 9.0.
func SetDevice(device int, name string, major, minor int) {
	call("fake_set_device", int64(device), name, int64(major), int64(minor))
}

// SetIntegrated makes every GPU say that it shares the host's memory, as a Jetson's does.
func SetIntegrated() { set("integrated", 1) }

// SetDLACores sets the number of DLA cores, 0 by default.
func SetDLACores(n int) { set("dla_cores", int64(n)) }

// SetMemoryLimit sets each GPU's memory in bytes, 16 GiB by default.
func SetMemoryLimit(bytes int64) { set("memory_limit", bytes) }

// SetPlanPadding adds zeros to the plans built from now on. They take no memory until they are written to.
func SetPlanPadding(bytes int64) { set("plan_padding", bytes) }

// SetAllocatorThread makes TensorRT ask the caller's IGpuAllocator for memory from a new thread each time.
func SetAllocatorThread(on bool) { set("allocator_thread", map[bool]int64{true: 1}[on]) }

// SetReadsOnHost makes a captured run look like one with an If, which copies its condition to pageable memory.
func SetReadsOnHost() { set("reads_on_host", 1) }

// SetDefersWork makes a context's first run at new shapes queue one more piece of work than later runs do.
func SetDefersWork() { set("defers_work", 1) }

// SetIOFormat gives engines built from now on a TensorFormat, such as "kCHW4" or "kHWC8", for their inputs
// and outputs of three or more dimensions. The default is "kLINEAR".
func SetIOFormat(name string) {
	for i, known := range []string{"kLINEAR", "kCHW2", "kHWC8", "kCHW4", "kCHW16", "kCHW32"} {
		if name == known {
			set("io_format", int64(i))
			return
		}
	}
	panic("fake: unknown format " + name)
}

// MemoryUsed gives the bytes allocated on a GPU.
func MemoryUsed(device int) int64 { return call("fake_memory_used", int64(device)) }

func set(name string, value int64) { call("fake_set", name, value) }

func symbol(name string) string { return strings.ReplaceAll(name, ".", "_") }

func lines(function string, arg int64) []string {
	buffer := make([]byte, 1<<16)
	call(function, buffer, int64(len(buffer)), arg)
	text, _, _ := strings.Cut(string(buffer), "\x00")
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
}

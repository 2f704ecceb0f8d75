//go:build (linux || windows) && !puretrt_static

package fake

import (
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

const defaultKind = 4

func TestCopiesEventsAndGraphs(t *testing.T) {
	g := newGPU(t)
	a, b := g.stream(), g.stream()
	in, out := g.pinned([]byte("abcd")), g.pinned(make([]byte, 4))
	device := g.own("cudaFree", g.create("cudaMalloc", 4))
	event := g.own("cudaEventDestroy", g.create("cudaEventCreateWithFlags", 0))
	roundTrip := func() {
		g.do("cudaMemcpyAsync", device, in, 4, defaultKind, a)
		g.do("cudaEventRecord", event, a)
		g.do("cudaStreamWaitEvent", b, event, 0)
		g.do("cudaMemcpyAsync", out, device, 4, defaultKind, b)
		g.do("cudaEventRecord", event, b)
		g.do("cudaStreamWaitEvent", a, event, 0)
	}
	roundTrip()
	g.do("cudaEventSynchronize", event)
	require.Equal(t, "abcd", string(memory(out, 4)))

	exec, code := g.capture(a, roundTrip)
	require.Zero(t, code)
	copy(memory(in, 4), "wxyz")
	g.do("cudaGraphLaunch", exec, a)
	g.do("cudaStreamSynchronize", a)
	require.Equal(t, "wxyz", string(memory(out, 4)))

	write := make([]byte, 8)
	g.do("cudaGetDriverEntryPointByVersion", "cuStreamWriteValue32", write, 12000, 0, 0)
	require.Zero(t, int32(invoke(uintptr(binary.LittleEndian.Uint64(write)), a, out, 1, 0)))
	g.do("cudaStreamSynchronize", a)
	require.Equal(t, raw(uint32(1)), memory(out, 4))

	_, code = g.capture(a, func() { require.Equal(t, 900, g.try("cudaMalloc", make([]byte, 8), 4)) })
	require.Equal(t, 901, code)
}

func TestCUDAViolations(t *testing.T) {
	g := newGPU(t)
	stream, p := g.stream(), g.create("cudaMalloc", 16)
	g.try("cudaMemsetAsync", p+8, 0, 9, stream)
	g.violates("overrun")

	g.do("cudaSetDevice", 1)
	g.try("cudaStreamSynchronize", stream)
	g.violates("wrong current device")
	g.do("cudaSetDevice", 0)

	exec, _ := g.capture(stream, func() { g.do("cudaMemsetAsync", p, 0, 16, stream) })
	g.do("cudaFree", p)
	g.do("cudaGraphLaunch", exec, stream)
	g.do("cudaStreamSynchronize", stream)
	g.violates("use after free")

	g.try("cudaFree", p)
	g.violates("double free")
	g.try("cudaDeviceSynchronize")
	g.violates("device-wide")
}

func TestControls(t *testing.T) {
	g := newGPU(t)
	out := make([]byte, 1008)
	Fail("cudaGetDevice", 2, 999)
	require.Equal(t, []int{0, 999, 0}, []int{g.try("cudaGetDevice", out), g.try("cudaGetDevice", out), g.try("cudaGetDevice", out)})
	require.Equal(t, 3, Calls("cudaGetDevice"))
	SetDevice(1, "Other", 7, 5)
	g.do("cudaGetDeviceProperties", out, 1)
	require.Equal(t, "Other\x00", string(out[:6]))
	SetMemoryLimit(10)
	require.Equal(t, 2, g.try("cudaMalloc", out, 11))
	SetFatal(700)
	require.Equal(t, 700, g.try("cudaMalloc", out, 1))
	SetDeviceCount(0)
	require.Equal(t, 35, g.try("cudaGetDeviceCount", out))
}

type spy struct {
	testing.TB
	cleanup  func()
	failures string
}

func (s *spy) Cleanup(f func())                  { s.cleanup = f }
func (s *spy) Errorf(format string, args ...any) { s.failures += fmt.Sprintf(format, args...) }

func TestCheckFailsOnLeaksAndViolations(t *testing.T) {
	g, s := newGPU(t), &spy{TB: t}
	Check(s)
	g.stream()
	g.try("cudaDeviceSynchronize")
	s.cleanup()
	require.Contains(t, s.failures, "leak: stream")
	require.Contains(t, s.failures, "device-wide")
}

//go:build (linux || windows) && !puretrt_static

package fake

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/ebitengine/purego"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/loader"
)

// The tests call the libraries directly, so that they do not depend on the packages that the fake is there to test.

func c(t *testing.T, pattern, name string, args ...any) uintptr {
	t.Helper()
	paths, _ := filepath.Glob(pattern)
	require.Len(t, paths, 1, pattern)
	lib, err := loader.Open(paths[0])
	require.NoError(t, err)
	function, err := lib.Symbol(name)
	require.NoError(t, err)
	return invoke(function, args...)
}

// Inlined into a copy of fixed size, this crashes the Go 1.26 compiler.
//
//go:noinline
func memory(address uintptr, size int) []byte {
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&address)), size)
}

func word(address uintptr) uintptr { return uintptr(binary.LittleEndian.Uint64(memory(address, 8))) }

func text(address uintptr) string {
	n := 0
	for memory(address+uintptr(n), 1)[0] != 0 {
		n++
	}
	return string(memory(address, n))
}

func raw(data ...any) (b []byte) {
	for _, d := range data {
		b, _ = binary.Append(b, binary.LittleEndian, d)
	}
	return b
}

func testdata(t *testing.T, name string) []byte {
	b, err := os.ReadFile("../../testdata/" + name)
	require.NoError(t, err)
	return b
}

type gpu struct {
	*testing.T
	dirs Dirs
}

func newGPU(t *testing.T) gpu {
	Check(t)
	runtime.LockOSThread() // For good, so that the thread and its current device end with the test.
	dirs, err := Build()
	require.NoError(t, err)
	return gpu{t, dirs}
}

func (g gpu) try(name string, args ...any) int {
	return int(int32(c(g.T, g.dirs.Cudart(), name, args...)))
}

func (g gpu) do(name string, args ...any) {
	g.Helper()
	require.Zero(g, g.try(name, args...), name)
}

func (g gpu) create(name string, args ...any) uintptr {
	g.Helper()
	out := make([]byte, 8)
	g.do(name, append([]any{out}, args...)...)
	return uintptr(binary.LittleEndian.Uint64(out))
}

func (g gpu) own(destroy string, handle uintptr) uintptr {
	g.Cleanup(func() { g.do(destroy, handle) })
	return handle
}

func (g gpu) stream() uintptr {
	return g.own("cudaStreamDestroy", g.create("cudaStreamCreateWithFlags", 1))
}

func (g gpu) pinned(data []byte) uintptr {
	p := g.own("cudaFreeHost", g.create("cudaHostAlloc", len(data), 3))
	copy(memory(p, len(data)), data)
	return p
}

func (g gpu) capture(stream uintptr, body func()) (exec uintptr, code int) {
	g.do("cudaStreamBeginCapture", stream, 1)
	body()
	out := make([]byte, 8)
	if code := g.try("cudaStreamEndCapture", stream, out); code != 0 {
		return 0, code
	}
	graph := g.own("cudaGraphDestroy", uintptr(binary.LittleEndian.Uint64(out)))
	return g.own("cudaGraphExecDestroy", g.create("cudaGraphInstantiateWithFlags", graph, 0)), 0
}

func (g gpu) violates(want string) {
	g.Helper()
	require.Contains(g, strings.Join(Violations(), "\n"), want)
}

type line struct {
	gpu
	*abi.Table
	logger uintptr
	log    *strings.Builder
}

func eachLine(t *testing.T, test func(l line)) {
	for _, v := range Versions() {
		t.Run(string(v.Line), func(t *testing.T) { test(newGPU(t).line(v)) })
	}
}

func (g gpu) line(v abi.Version) line {
	table, err := abi.Resolve(v, false)
	require.NoError(g, err)
	l := line{gpu: g, Table: table, log: &strings.Builder{}}
	l.logger = l.implement("ILogger", map[string]any{"log": func(_, _, message uintptr) { l.log.WriteString(text(message) + "\n") }})
	return l
}

func (l line) is(name abi.Line) bool { return l.Version().Line == name }

func (l line) slot(class, name string) uintptr {
	i := slices.IndexFunc(l.Vtable(class), func(m abi.Method) bool { return m.Name == name })
	require.GreaterOrEqual(l, i, 0, name)
	return uintptr(i)
}

func (l line) implement(class string, methods map[string]any) uintptr {
	object := l.pinned(make([]byte, 256))
	copy(memory(object, 8), raw(uint64(object+8)))
	for name, f := range methods {
		copy(memory(object+8+8*l.slot(class, name), 8), raw(uint64(purego.NewCallback(f))))
	}
	return object
}

func (l line) call(object uintptr, method string, args ...any) uintptr {
	class, name, _ := strings.Cut(method, ".")
	if class[0] == 'V' {
		object = word(object + 8)
	}
	return invoke(word(word(object)+8*l.slot(class, name)), append([]any{object}, args...)...)
}

func (l line) ok(object uintptr, method string, args ...any) bool {
	return byte(l.call(object, method, args...)) != 0
}

func (l line) must(object uintptr, method string, args ...any) {
	l.Helper()
	require.True(l, l.ok(object, method, args...), "%s: %s", method, l.log)
}

func destroy(object uintptr) { invoke(word(word(object)+8), object) }

func (l line) keep(object uintptr) uintptr {
	l.Helper()
	require.NotZero(l, object, l.log.String())
	l.Cleanup(func() { destroy(object) })
	return object
}

func (l line) core(name string, args ...any) uintptr {
	if l.is(abi.LineRTX) {
		return c(l.T, l.dirs.RTX+"/libtensorrt_rtx.so.1", name, args...)
	}
	return c(l.T, l.dirs.Line(l.Version().Line)+"/libnvinfer.so.*", name, args...)
}

func (l line) onnx(name string, args ...any) uintptr {
	return c(l.T, l.dirs.Line(l.Version().Line)+"/*onnxparser*", name, args...)
}

func (l line) dims(d ...int64) []byte {
	d = append(append([]int64{int64(len(d))}, d...), make([]int64, 8-len(d))...)
	var b []byte
	for _, n := range d {
		b = append(b, raw(n)[:l.DimsBits()/8]...)
	}
	return b
}

type build struct {
	line
	builder, network, config, parser uintptr
}

func (l line) builder() build {
	b := build{line: l, builder: l.keep(l.core("createInferBuilder_INTERNAL", l.logger, 0))}
	b.network = l.keep(l.call(b.builder, "VBuilder.createNetworkV2", 1))
	b.config = l.keep(l.call(b.builder, "VBuilder.createBuilderConfig"))
	b.parser = l.onnx("createNvOnnxParser_INTERNAL", b.network, l.logger, 0)
	l.Cleanup(func() { l.call(b.parser, "IParser.~delete") })
	return b
}

func (b build) flag(name string) build {
	value, ok := b.Enum("BuilderFlag", name)
	require.True(b, ok, name)
	b.call(b.config, "VBuilderConfig.setFlag", value)
	return b
}

func (b build) plan(model []byte) []byte {
	b.must(b.parser, "IParser.parse", model, len(model), 0)
	return b.finish()
}

func (b build) finish() []byte {
	plan := b.keep(b.call(b.builder, "VBuilder.buildSerializedNetwork", b.network, b.config))
	return memory(b.call(plan, "VHostMemory.data"), int(b.call(plan, "VHostMemory.size")))
}

func (l line) runtime() uintptr { return l.keep(l.core("createInferRuntime_INTERNAL", l.logger, 0)) }

func (l line) load(rt uintptr, plan []byte) uintptr {
	return l.call(rt, "VRuntime.deserializeCudaEngine", plan, len(plan), 0)
}

func (l line) context(engine uintptr) uintptr {
	return l.keep(l.call(engine, "VCudaEngine.createExecutionContext", 0))
}

func (l line) open(plan []byte) uintptr { return l.context(l.keep(l.load(l.runtime(), plan))) }

func (l line) bind(context uintptr, name string, data []byte) []byte {
	p := l.pinned(data)
	l.must(context, "VExecutionContext.setTensorAddress", name, p)
	return memory(p, len(data))
}

func (l line) run(context, stream uintptr) {
	l.Helper()
	l.must(context, "VExecutionContext.enqueueV3", stream)
	l.do("cudaStreamSynchronize", stream)
}

package ort

import (
	"cmp"
	"runtime"
	"slices"
	"strings"
	"unsafe"

	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/tensor"
)

// entry is a position in ONNX Runtime's OrtApi table, which only ever grows.
type entry int

const (
	getErrorCode                             entry = 1
	getErrorMessage                          entry = 2
	disableTelemetryEvents                   entry = 6
	createSessionFromArray                   entry = 8
	run                                      entry = 9
	createSessionOptions                     entry = 10
	setSessionLogSeverityLevel               entry = 22
	setSessionGraphOptimizationLevel         entry = 23
	setIntraOpNumThreads                     entry = 24
	sessionGetInputCount                     entry = 30
	sessionGetOutputCount                    entry = 31
	sessionGetOutputTypeInfo                 entry = 34
	sessionGetInputName                      entry = 36
	sessionGetOutputName                     entry = 37
	createRunOptions                         entry = 39
	runOptionsSetTerminate                   entry = 46
	createTensorAsOrtValue                   entry = 48
	createTensorWithDataAsOrtValue           entry = 49
	isTensor                                 entry = 50
	getTensorMutableData                     entry = 51
	getStringTensorDataLength                entry = 53
	getStringTensorContent                   entry = 54
	castTypeInfoToTensorInfo                 entry = 55
	getOnnxTypeFromTypeInfo                  entry = 56
	getTensorElementType                     entry = 60
	getDimensionsCount                       entry = 61
	getDimensions                            entry = 62
	getTensorTypeAndShape                    entry = 65
	createMemoryInfo                         entry = 68
	createCPUMemoryInfo                      entry = 69
	allocatorFree                            entry = 76
	getAllocatorWithDefaultOptions           entry = 78
	releaseStatus                            entry = 93
	releaseMemoryInfo                        entry = 94
	releaseSession                           entry = 95
	releaseValue                             entry = 96
	releaseRunOptions                        entry = 97
	releaseTypeInfo                          entry = 98
	releaseTensorTypeAndShapeInfo            entry = 99
	releaseSessionOptions                    entry = 100
	createEnvWithGlobalThreadPools           entry = 119
	disablePerSessionThreads                 entry = 120
	createThreadingOptions                   entry = 121
	releaseThreadingOptions                  entry = 122
	addSessionConfigEntry                    entry = 130
	createAllocator                          entry = 131
	releaseAllocator                         entry = 132
	runWithBinding                           entry = 133
	createIoBinding                          entry = 134
	releaseIoBinding                         entry = 135
	bindInput                                entry = 136
	bindOutputToDevice                       entry = 138
	getBoundOutputValues                     entry = 140
	setGlobalIntraOpNumThreads               entry = 147
	setGlobalInterOpNumThreads               entry = 148
	addRunConfigEntry                        entry = 165
	getTensorMemoryInfo                      entry = 194
	appendCUDAProvider                       entry = 204
	createCUDAProviderOptions                entry = 205
	updateCUDAProviderOptions                entry = 206
	releaseCUDAProviderOptions               entry = 208
	memoryInfoGetDeviceType                  entry = 225
	getResizedStringTensorElementBuffer      entry = 252
	addExternalInitializersFromFilesInMemory entry = 279
	tensorTypeAndShapeHasShape               entry = 390 // from apiWithHasShape on

	// These are there from apiForGPU on.
	memoryInfoGetDeviceMemType      entry = 321
	sessionGetMemoryInfoForInputs   entry = 380
	sessionGetMemoryInfoForOutputs  entry = 381
	sessionGetEpGraphAssignmentInfo entry = 407
	assignedSubgraphGetEpName       entry = 408
	assignedSubgraphGetNodes        entry = 409
	assignedNodeGetName             entry = 410
	assignedNodeGetOperatorType     entry = 412
)

const (
	apiOldest       = 21
	apiWithHasShape = 24

	logFatal       = 4
	optimizeNone   = 0
	optimizeBasic  = 1
	optimizeAll    = 99
	onnxTypeTensor = 1
)

// cTypes has the C API's numbers for E8M0, uint2 and int2. It numbers all other element types as ONNX does.
var cTypes = map[tensor.DataType]uintptr{24: 26, 25: 24, 26: 25}

func toCType(t tensor.DataType) uintptr { return cmp.Or(cTypes[t], uintptr(t)) }

func fromCType(number uintptr) tensor.DataType {
	for t, n := range cTypes {
		if n == number {
			return t
		}
	}
	return tensor.DataType(number)
}

// Error is a failure that ONNX Runtime reported.
type Error struct {
	Op      string // what was being done
	Code    int    // an OrtErrorCode
	Message string
}

func (e *Error) Error() string { return "ONNX Runtime could not " + e.Op + ": " + e.Message }

// calls makes a series of native calls and keeps the first failure, after
// which it calls nothing but the release functions.
type calls struct {
	*library
	op       string
	err      error
	pins     runtime.Pinner
	releases []func()
}

func (l *library) begin(op string) *calls { return &calls{library: l, op: op} }

// end releases what the series owns, newest first, and then unpins its memory.
func (c *calls) end() {
	for _, release := range slices.Backward(c.releases) {
		release()
	}
	c.pins.Unpin()
}

// call calls an entry that returns something other than a status.
func (l *library) call(e entry, args ...uintptr) uintptr {
	return native.CallC(native.Word(l.table, int(e)), args...)
}

// do calls an entry that returns a status. Go pointers among args must come from pin.
func (c *calls) do(e entry, args ...uintptr) {
	if c.err != nil {
		return
	}
	status := c.call(e, args...)
	if status == 0 {
		return
	}
	c.err = &Error{
		Op:      c.op,
		Code:    int(int32(c.call(getErrorCode, status))),
		Message: strings.TrimSpace(native.GoString(c.call(getErrorMessage, status))),
	}
	c.call(releaseStatus, status)
}

// get calls an entry whose last argument receives the result. The result starts
// as zero, so on our little-endian targets it also takes a non-negative C int.
func (c *calls) get(e entry, args ...uintptr) uintptr {
	result := make([]uintptr, 1)
	c.do(e, append(args, pin(c, result))...)
	return result[0]
}

// own has end release the object, if there is one.
func (c *calls) own(release entry, object uintptr) uintptr {
	if object != 0 {
		c.releases = append(c.releases, func() { c.call(release, object) })
	}
	return object
}

// pin gives an address for s that holds until end. It is never null, which
// ONNX Runtime refuses even for an empty tensor.
func pin[T any](c *calls, s []T) uintptr {
	if len(s) == 0 {
		return pin(c, make([]uint64, 1))
	}
	c.pins.Pin(&s[0])
	return uintptr(unsafe.Pointer(&s[0]))
}

func (c *calls) text(s string) uintptr { return pin(c, append([]byte(s), 0)) }

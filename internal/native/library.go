package native

import (
	"fmt"
	"maps"
	"math/bits"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/tensor"
)

// Library is a loaded TensorRT with its function table. It is never unloaded.
type Library struct {
	*loader.Library
	File    loader.File
	Version abi.Version
	Table   *abi.Table
	// Number is what getInferLibVersion returned, which the factories want back.
	Number uintptr
	// Scope is for calls that belong to no runtime or builder. It selects no device.
	Scope *Scope

	dims32     bool
	bindings   []atomic.Pointer[binding]
	logger     *Object
	foreground atomic.Pointer[Scope]

	mu      sync.Mutex
	classes map[string]*class
}

var (
	librariesMu sync.Mutex
	libraries   = map[*loader.Library]*Library{}
)

// OpenLibrary loads a TensorRT library and checks its version before any other call.
func OpenLibrary(file loader.File) (*Library, error) {
	if err := loadShim(); err != nil {
		return nil, err
	}
	opened, err := file.Open()
	if err != nil {
		return nil, err
	}
	librariesMu.Lock()
	defer librariesMu.Unlock()
	if l := libraries[opened]; l != nil {
		return l, nil
	}

	version, err := opened.Symbol("getInferLibVersion")
	if err != nil {
		return nil, err
	}
	l := &Library{Library: opened, File: file, classes: map[string]*class{}}
	l.Number = uintptr(int32(CallC(version)))
	l.Version = abi.DecodeVersion(file.Line == string(abi.LineRTX), int(l.Number))
	l.Table, err = abi.Resolve(l.Version, os.Getenv("PURETRT_ALLOW_UNTESTED") == "1")
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file.Path, err)
	}
	l.dims32 = l.Table.DimsBits() == 32
	l.bindings = make([]atomic.Pointer[binding], len(declared))
	l.Scope = &Scope{Lib: l, Device: NoDevice, logLevel: severityWarning}
	l.logger, err = l.NewObject("ILogger", Methods{"log": l.log})
	if err != nil {
		return nil, err
	}
	libraries[opened] = l
	return l, nil
}

// Libraries lists the libraries that this process has opened.
func Libraries() []*Library {
	librariesMu.Lock()
	defer librariesMu.Unlock()
	return slices.Collect(maps.Values(libraries))
}

// Logger returns the library's ILogger.
func (l *Library) Logger() Ptr { return l.logger.Ptr() }

// Require returns nil, or an *UnsupportedError.
func (l *Library) Require(f abi.Feature) error {
	if l.Table.Has(f) {
		return nil
	}
	return &UnsupportedError{Feature: f, Version: l.Version, Since: f.Since()}
}

// Create calls one of a library's factory functions, such as createInferRuntime_INTERNAL.
// It returns 0 on failure.
func (c *Call) Create(from *loader.Library, factory string, args ...uintptr) Ptr {
	fn, err := from.Symbol(factory)
	c.Abort(err)
	if obj := c.Func(fn, args...); Valid(obj) {
		return obj
	}
	return 0
}

// Enum returns the number that the library uses for an enumerator. One that it lacks fails the operation.
func (c *Call) Enum(enum, name string) int32 {
	value, ok := c.Lib().Table.Enum(enum, name)
	if !ok {
		c.Abort(&UnsupportedError{Feature: abi.Feature(enum + "::" + name), Version: c.Lib().Version})
	}
	return int32(value)
}

// EnumName returns an enumerator's name without its leading k, or the number if the table has none.
func (l *Library) EnumName(enum string, value int32) string {
	if name, ok := l.Table.EnumName(enum, int(value)); ok {
		return name[1:]
	}
	return fmt.Sprint(value)
}

// EnumNames returns the names of the enumerators whose bits are set in mask. It is never nil.
func (l *Library) EnumNames(enum string, mask uint32) []string {
	names := []string{}
	for ; mask != 0; mask &= mask - 1 {
		names = append(names, l.EnumName(enum, int32(bits.TrailingZeros32(mask))))
	}
	return names
}

// UnsupportedGPU explains a failure on a GPU that the release does not support, or returns nil.
func (l *Library) UnsupportedGPU(name string, major, minor int) error {
	if l.Version.SupportsGPU(major, minor) {
		return nil
	}
	return fmt.Errorf("%s does not support the %s (compute capability %d.%d): pick another line with PURETRT_LINE", Describe(l.Version), name, major, minor)
}

func (l *Library) readDims(p unsafe.Pointer) Dims {
	if l.dims32 {
		return (*dims32)(p).widen()
	}
	return *(*Dims)(p)
}

var dataTypes = map[string]tensor.DataType{
	"FLOAT": tensor.TypeFloat32, "HALF": tensor.TypeFloat16, "BF16": tensor.TypeBFloat16, "BOOL": tensor.TypeBool,
	"INT8": tensor.TypeInt8, "UINT8": tensor.TypeUint8, "INT32": tensor.TypeInt32, "INT64": tensor.TypeInt64,
	"FP8": tensor.TypeFloat8, "INT4": tensor.TypeInt4, "FP4": tensor.TypeFloat4, "E8M0": tensor.TypeE8M0,
}

// DataType translates one of the library's data types. One that is newer than the tables fails the operation.
func (c *Call) DataType(value int32) tensor.DataType {
	t, ok := dataTypes[c.Lib().EnumName("DataType", value)]
	if !ok {
		c.Abort(fmt.Errorf("data type %d of %s is unknown to this release of puretrt", value, Describe(c.Lib().Version)))
	}
	return t
}

// DataTypeValue is the reverse of [Call.DataType].
func (c *Call) DataTypeValue(t tensor.DataType) int32 {
	for name, known := range dataTypes {
		if known == t {
			return c.Enum("DataType", "k"+name)
		}
	}
	c.Abort(fmt.Errorf("TensorRT has no data type %s", t))
	return 0
}

package native

import (
	"fmt"
	"sync"

	"github.com/puretrt/puretrt/capi"
	"github.com/puretrt/puretrt/loader"
)

// The types and constants of this file mirror capi/src/shim.c.

// returnKind is how a function returns its result.
type returnKind uintptr

const (
	returnWord returnKind = iota
	returnFloat
	returnInfo     // InterfaceInfo, in two registers
	returnInMemory // a larger struct, through a hidden pointer
)

// The most arguments of a call from Go, and of a callback.
const (
	maxWords         = 24 // in registers and on the stack
	maxFloats        = 4
	maxStructs       = 3
	maxCallbackWords = 10
)

type frame struct {
	setDevice Ptr
	device    int64
	logLevel  int64
	fn        Ptr
	returns   returnKind
	arg       [maxWords]uintptr
	real      [maxFloats]float32
	result    uintptr
	returned  Dims // or a dims32, Weights or interfaceInfo
}

type event struct {
	handle, thunk uintptr
	call          *Call // whose first field is its frame
	arg           [maxCallbackWords]uintptr
	real          float32
	result        uintptr
	returned      Dims
}

type object struct {
	vtable, dispatcher Ptr
	handle             uintptr
	info               interfaceInfo
}

type interfaceInfo struct {
	kind         Ptr
	major, minor int32
}

// The indices of the shim's thunks. Those below thunkWide return a word.
const (
	thunkWide   = 32 // the first of two that return 64-bit Dims or DimsExprs
	thunkNarrow = 34 // returns 32-bit Dims
	thunkLog    = 35
	thunkInfo   = 36
	thunkFloat  = 37 // takes a word and a float; only on Windows
)

// MaxRank is the most dimensions that a TensorRT tensor has.
const MaxRank = 8

// Dims is TensorRT's shape, in the layout of line 10 and later. A rank of -1 means no answer.
type Dims struct {
	Rank int32
	D    [MaxRank]int64
}

type dims32 struct {
	rank int32
	d    [MaxRank]int32
}

// DimsOf returns shape as Dims. A shape beyond MaxRank gives a rank that every call refuses.
func DimsOf(shape []int64) Dims {
	d := Dims{Rank: int32(len(shape))}
	copy(d.D[:], shape)
	return d
}

// Shape returns a view of the dimensions in use, or nil for no answer.
func (d *Dims) Shape() []int64 {
	if d.Rank < 0 || d.Rank > MaxRank {
		return nil
	}
	return d.D[:d.Rank]
}

func (d *dims32) widen() Dims {
	wide := Dims{Rank: d.rank}
	for i := range wide.Shape() {
		wide.D[i] = int64(d.d[i])
	}
	return wide
}

// Weights is TensorRT's description of an array. Values must stay valid for as long as TensorRT keeps it.
type Weights struct {
	Type   int32
	Values Ptr
	Count  int64
}

// Step is one call in a sequence that [Call.Run] makes in a single trip to native code.
type Step struct {
	fn          Ptr
	returnsBool uintptr
	arg         [5]uintptr
}

var shim struct {
	call, steps, await, thunks Ptr
	dispatcher                 Ptr
}

var loadShim = sync.OnceValue(func() error {
	image := capi.Image()
	if image == nil {
		return loader.ErrNotAvailable
	}
	lib, err := loader.OpenImage("puretrt_shim", image)
	if err != nil {
		return fmt.Errorf("load puretrt's shim: %w", err)
	}
	for name, to := range map[string]*Ptr{
		"pt_call": &shim.call, "pt_steps": &shim.steps, "pt_await": &shim.await, "pt_thunks": &shim.thunks,
	} {
		*to, err = lib.Symbol(name)
		if err != nil {
			return err
		}
	}
	shim.dispatcher = newDispatcher()
	return nil
})

// Available returns an error if this program cannot call native code at all.
func Available() error { return loadShim() }

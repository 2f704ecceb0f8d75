package build

import (
	"log/slog"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

type operation int

const (
	opStart operation = iota
	opSupports
	opParse
	opSettings
	opBuild
	opMerge
	opRelease
	opBatch // the reply to event.WantBatch
)

// request is what the parent sends. The child answers with events, of which the last has a result.
type request struct {
	Op    operation
	Setup *setup

	Data    []byte // a model, or the timings to merge
	Parse   *builder.ParseOptions
	Network int
	Config  *builder.Config
	Timings *builder.TimingCache

	Batch map[string]array // nil after the last
	Err   *wireError       // in place of a Batch
}

// setup is what the child needs to make the same builder as the parent would.
type setup struct {
	File    loader.File
	Plugins []string
	Device  cuda.Device
	Verbose bool
	// The lowest levels that the builder's logger, if it has one, and the default logger take.
	Level        *slog.Level
	DefaultLevel slog.Level
}

type array struct {
	DataType tensor.DataType
	Shape    tensor.Shape
	Data     []byte
}

// event is what the child sends. It has one field set.
type event struct {
	Log       *logLine
	Progress  *builder.ProgressEvent
	Settings  *builder.Settings
	WantBatch bool
	Result    *result
}

type result struct {
	Err *wireError

	Version abi.Version
	GPU     string
	Plugins []trt.Plugin

	Support        builder.Support
	Network        int
	Inputs         []builder.TensorInfo
	Settings       builder.Settings
	Timings, Table []byte

	// PlanSize bytes follow the event, straight from TensorRT's memory. The parent reads them into Plan.
	PlanSize int64
	Plan     []byte
}

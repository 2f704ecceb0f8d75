package trt_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/puretrt/puretrt/trt"
)

// The hot path: names and types are checked once, and the loop allocates nothing.
// Error checks and the calls to Close are left out.
//
//nolint:ineffassign,staticcheck // Each err stands for a check.
func Example() {
	ctx := context.Background()
	var jobs chan struct {
		N              int64
		Pixels, Logits []float32
	}

	lib, err := trt.Open(nil)
	runtime, err := lib.NewRuntime(nil)
	engine, err := runtime.LoadFile("resnet50.plan")
	exec, err := engine.NewExecutionContext(nil)
	b, err := trt.NewBindings(exec, nil)
	in, err := trt.Input[float32](b, "data")
	out, err := trt.Output[float32](b, "logits")
	for job := range jobs { // no allocation
		err = in.SetShape(job.N, 3, 224, 224)
		copy(in.Host(), job.Pixels)
		err = b.Run(ctx)
		copy(job.Logits, out.Host()) // valid until the next Run or Close
	}
	fmt.Println(err)
}

// Keep TensorRT within 512 MiB of a GPU that it shares.
//
//nolint:errcheck // The deferred calls to Close.
func ExampleAllocator() {
	lib, err := trt.Open(nil)
	if err != nil {
		log.Fatal(err)
	}
	allocator, err := trt.NewAllocator(&trt.AllocatorOptions{Budget: 512 << 20})
	if err != nil {
		log.Fatal(err)
	}
	defer allocator.Close()
	runtime, err := lib.NewRuntime(&trt.RuntimeOptions{Allocator: allocator})
	if err != nil {
		log.Fatal(err)
	}
	defer runtime.Close()

	engine, err := runtime.LoadFile("resnet50.plan")
	if errors.Is(err, trt.ErrAllocatorBudget) {
		log.Fatal("the weights do not fit the budget")
	} else if err != nil {
		log.Fatalf("%+v", err) // with TensorRT's log
	}
	defer engine.Close()
	fmt.Println(allocator.Snapshot())
}

// Reading a plan's header needs no TensorRT and no GPU.
func ExampleReadPlanInfo() {
	info, err := trt.ReadPlanInfo("../tests/testdata/mlp-8.6.0-sm90.plan")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(info.Size, "bytes, built by TensorRT", info.Version)
	// Output: 202324 bytes, built by TensorRT 8.6.0
}

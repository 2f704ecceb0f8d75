package builder_test

import (
	"context"
	"log"

	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

// Build a plan for batches of 1 to 32, tuned for 8.
//
//nolint:errcheck // The deferred calls to Close.
func Example() {
	lib, err := trt.Open(&trt.Options{Build: true})
	if err != nil {
		log.Fatal(err)
	}
	b, err := builder.New(lib, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()
	network, err := b.ParseFile("resnet50.onnx", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer network.Close()

	plan, err := b.Build(context.Background(), network, &builder.Config{Profiles: []trt.Profile{{
		"data": {Min: []int64{1, 3, 224, 224}, Opt: []int64{8, 3, 224, 224}, Max: []int64{32, 3, 224, 224}},
	}}})
	if err != nil {
		log.Fatal(err)
	}
	defer plan.Close()
	if err := plan.Save("resnet50.plan"); err != nil {
		log.Fatal(err)
	}
}

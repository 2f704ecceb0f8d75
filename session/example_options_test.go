package session_test

import (
	"context"
	"fmt"
	"log"

	"github.com/puretrt/puretrt/session"
)

// With the fallback on, one program runs with or without a GPU.
func ExampleOpen() {
	s, err := session.Open(context.Background(), "resnet50.onnx", &session.Options{Fallback: true})
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close() //nolint:errcheck // An example.
	fmt.Println("Runs on", s.Report().Where())
}

// Set takes the keys of ONNX Runtime's TensorRT provider.
func ExampleOptions_Set() {
	var opts session.Options
	for key, value := range map[string]string{
		"trt_fp16_enable":        "True",
		"trt_max_workspace_size": "2147483648",
	} {
		if err := opts.Set(key, value); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println(opts.Build.FP16, opts.Build.Workspace>>30, "GiB")
	// Output: true 2 GiB
}

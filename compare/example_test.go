package compare_test

import (
	"context"
	"fmt"
	"log"

	"github.com/puretrt/puretrt/compare"
	"github.com/puretrt/puretrt/tensor"
)

func ExampleRun() {
	opts := &compare.Options{Locate: true}
	opts.Session.Build.FP16 = true
	inputs := tensor.Map{"x": tensor.Of([]float32{300, -300}, 1, 2)}
	report, err := compare.Run(context.Background(), "model.onnx", inputs, opts)
	if err != nil {
		log.Fatal(err)
	}
	for _, out := range report.Outputs {
		fmt.Println(out.Name, out.MaxAbsolute, out.Cosine, out.Problem)
	}
	if at := report.Location; at != nil && at.First != nil {
		fmt.Println("first wrong:", at.First.Name, at.First.Op)
	}
}

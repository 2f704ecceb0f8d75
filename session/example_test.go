package session_test

import (
	"context"
	"fmt"
	"log"

	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
)

//nolint:errcheck // The results are in Go memory before Close.
func classify(ctx context.Context, pixels []float32) ([]float32, error) {
	s, err := session.Open(ctx, "resnet50.onnx", nil) // picks a line, builds or loads from the cache
	if err != nil {
		return nil, err
	}
	defer s.Close()
	out, err := s.Run(ctx, tensor.Map{"data": tensor.Of(pixels, 1, 3, 224, 224)})
	if err != nil {
		return nil, err
	}
	return tensor.Data[float32](out["logits"])
}

func Example() {
	logits, err := classify(context.Background(), make([]float32, 3*224*224))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(logits), "classes")
}

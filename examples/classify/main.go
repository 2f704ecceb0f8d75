// Classify says what a photograph shows, with a ResNet: on TensorRT where there is a GPU,
// and otherwise on the CPU.
//
//	classify DIR PHOTO
//
// DIR holds model.onnx, from "data" to "logits", and may hold config.json, which names the classes.
// The task models makes .tools/models/resnet18 from Hugging Face's weights.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"

	"github.com/puretrt/puretrt/examples/internal/vision"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
)

type guess struct {
	class       int
	probability float64
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Print("usage: classify DIR PHOTO")
		os.Exit(2)
	}
	names, err := vision.ReadNames(filepath.Join(os.Args[1], "config.json"))
	if err != nil {
		log.Fatal(err)
	}
	photo, err := vision.ReadPhoto(os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	guesses, where, err := classify(context.Background(), os.Args[1], preprocess(photo))
	if err != nil {
		log.Fatal(err)
	}
	for _, g := range guesses[:min(5, len(guesses))] {
		fmt.Printf("%5.1f%%  %s\n", 100*g.probability, names.Of(g.class))
	}
	fmt.Println("Ran on", where)
}

// classify returns every class, likeliest first, and where the model ran.
func classify(ctx context.Context, dir string, pixels tensor.Tensor) (guesses []guess, where string, err error) {
	s, err := session.Open(ctx, filepath.Join(dir, "model.onnx"), &session.Options{Fallback: true})
	if err != nil {
		return nil, "", err
	}
	defer s.Close() //nolint:errcheck // The results are in Go memory by then.
	out, err := s.Run(ctx, tensor.Map{"data": pixels})
	if err != nil {
		return nil, "", err
	}
	logits, err := tensor.Data[float32](out["logits"])
	if err != nil {
		return nil, "", fmt.Errorf("logits: %w", err)
	}
	for class, probability := range vision.Softmax(logits) {
		guesses = append(guesses, guess{class, probability})
	}
	slices.SortFunc(guesses, func(a, b guess) int { return cmp.Compare(b.probability, a.probability) })
	return guesses, s.Report().Where(), nil
}

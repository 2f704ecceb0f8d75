// Classify says what a photograph shows, with a ResNet: on TensorRT where there is a GPU,
// and otherwise on the CPU.
//
//	classify DIR PHOTO
//
// DIR holds model.onnx, as tests/models/make.py writes it for resnet18 or resnet50. If it also holds
// config.json of the Hugging Face model microsoft/resnet-50, the classes have names as well as numbers.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"math"
	"os"
	"path/filepath"
	"slices"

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
	names, err := readNames(filepath.Join(os.Args[1], "config.json"))
	if err != nil {
		log.Fatal(err)
	}
	photo, err := readPhoto(os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	guesses, where, err := classify(context.Background(), os.Args[1], preprocess(photo))
	if err != nil {
		log.Fatal(err)
	}
	for _, g := range guesses[:min(5, len(guesses))] {
		fmt.Printf("%5.1f%%  class %3d  %s\n", 100*g.probability, g.class, names[g.class])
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

	// Softmax, with the largest logit taken off so that nothing overflows.
	largest, sum := slices.Max(logits), 0.0
	for class, logit := range logits {
		guesses = append(guesses, guess{class, math.Exp(float64(logit - largest))})
		sum += guesses[class].probability
	}
	for i := range guesses {
		guesses[i].probability /= sum
	}
	slices.SortFunc(guesses, func(a, b guess) int { return cmp.Compare(b.probability, a.probability) })
	return guesses, s.Report().Where(), nil
}

// readNames returns the names of the classes, or none if the file is not there.
func readNames(path string) (map[int]string, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var config struct {
		Names map[int]string `json:"id2label"`
	}
	if err := json.Unmarshal(data, &config); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return config.Names, nil
}

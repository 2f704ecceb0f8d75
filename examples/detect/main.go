// Detect finds the objects in a photograph with DETR, and draws their boxes into a PNG file: on
// TensorRT where there is a GPU, and otherwise on the CPU.
//
//	detect [-threshold PROBABILITY] DIR PHOTO OUT.png
//
// DIR holds model.onnx, from "pixel_values" to "logits" and "pred_boxes", and may hold config.json,
// which names the classes. The task models makes .tools/models/detr from Hugging Face's weights.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"

	"github.com/puretrt/puretrt/examples/internal/vision"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

func main() {
	log.SetFlags(0)
	threshold := flag.Float64("threshold", 0.9, "the lowest `probability` of an object that is kept, from 0 to 1")
	flag.Parse()
	if inRange := *threshold >= 0 && *threshold <= 1; flag.NArg() != 3 || !inRange {
		log.Print("usage: detect [-threshold 0.9] DIR PHOTO OUT.png")
		os.Exit(2)
	}
	_, where, err := run(context.Background(), os.Stdout, flag.Arg(0), flag.Arg(1), flag.Arg(2), *threshold)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("Ran on", where)
}

// run lists a photograph's objects on w and draws them into the file out. It returns them, and where the model ran.
func run(ctx context.Context, w io.Writer, dir, in, out string, threshold float64) (objects []object, where string, err error) {
	if sameFile(in, out) {
		return nil, "", fmt.Errorf("%s is the photograph: give the picture another name", out)
	}
	names, err := vision.ReadNames(filepath.Join(dir, "config.json"))
	if err != nil {
		return nil, "", err
	}
	photo, err := vision.ReadPhoto(in)
	if err != nil {
		return nil, "", err
	}

	s, err := session.Open(ctx, filepath.Join(dir, "model.onnx"), &session.Options{
		Fallback: true,
		Profiles: []trt.Profile{{"pixel_values": shapes}},
	})
	if err != nil {
		return nil, "", err
	}
	defer s.Close() //nolint:errcheck // The results are in Go memory by then.
	outputs, err := s.Run(ctx, tensor.Map{"pixel_values": preprocess(photo)})
	if err != nil {
		return nil, "", err
	}

	if objects, err = decode(outputs, photo.Bounds(), names, threshold); err != nil {
		return nil, "", err
	}
	report := log.New(w, "", 0)
	for _, o := range objects {
		report.Printf("%5.1f%%  %-14s %v", 100*o.probability, o.name, o.box)
	}
	if len(objects) == 0 {
		report.Printf("No object has a probability of %g or more.", threshold)
	}
	picture, err := annotate(photo, objects)
	if err != nil {
		return nil, "", err
	}
	return objects, s.Report().Where(), writePNG(out, picture)
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}

package main

import (
	"cmp"
	"errors"
	"fmt"
	"image"
	"math"
	"slices"

	"golang.org/x/image/draw"

	"github.com/puretrt/puretrt/examples/internal/vision"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// These are from the preprocessor_config.json of facebook/detr-resnet-50.
const (
	shortSide = 800
	longSide  = 1333 // at most
)

// thinnest is the least that a side is scaled to: one cell of the model's grid.
const thinnest = 32

// shapes are all that preprocess gives. With them as its profile, one engine takes every photograph.
var shapes = trt.Range{
	Min: tensor.Shape{1, 3, thinnest, thinnest},
	Opt: tensor.Shape{1, 3, shortSide, shortSide * 4 / 3},
	Max: tensor.Shape{1, 3, longSide, longSide},
}

type object struct {
	class       int
	name        string
	probability float64
	box         image.Rectangle // in the photograph's pixels
}

// preprocess scales the whole photograph, keeping its proportions, and normalizes it.
func preprocess(photo image.Image) tensor.Tensor {
	size := photo.Bounds().Size()
	short, long := min(size.X, size.Y), max(size.X, size.Y)
	if long*shortSide <= short*longSide {
		size = size.Mul(shortSide).Div(short)
	} else {
		size = size.Mul(longSide).Div(long)
	}
	scaled := image.NewRGBA(image.Rect(0, 0, max(size.X, thinnest), max(size.Y, thinnest)))
	draw.BiLinear.Scale(scaled, scaled.Bounds(), photo, photo.Bounds(), draw.Src, nil)
	return vision.Pixels(scaled)
}

// decode returns the likely objects, likeliest first. DETR is trained to give each object
// to one of its queries, so there is no non-maximum suppression.
func decode(outputs tensor.Map, bounds image.Rectangle, names vision.Names, threshold float64) (objects []object, err error) {
	logits, err := tensor.Data[float32](outputs["logits"]) // [1, queries, classes]
	if err != nil {
		return nil, fmt.Errorf("logits: %w", err)
	}
	boxes, err := tensor.Data[float32](outputs["pred_boxes"]) // [1, queries, 4]
	if err != nil {
		return nil, fmt.Errorf("pred_boxes: %w", err)
	}
	point := func(x, y float32) image.Point { // from shares of the width and height
		return bounds.Min.Add(image.Pt(int(math.Round(float64(x)*float64(bounds.Dx()))), int(math.Round(float64(y)*float64(bounds.Dy())))))
	}
	queries := len(boxes) / 4
	for q := range queries {
		classes := len(logits) / queries
		probabilities := vision.Softmax(logits[q*classes:][:classes])[:classes-1] // The last class is "no object".
		best := slices.Max(probabilities)
		if math.IsNaN(best) {
			return nil, errors.New("the model gave NaN: check it with puretrt compare")
		}
		if best >= threshold {
			class := slices.Index(probabilities, best)
			x, y, w, h := boxes[4*q], boxes[4*q+1], boxes[4*q+2], boxes[4*q+3] // the centre and the size
			box := image.Rectangle{Min: point(x-w/2, y-h/2), Max: point(x+w/2, y+h/2)}
			objects = append(objects, object{class, names.Of(class), best, box.Intersect(bounds)})
		}
	}
	slices.SortFunc(objects, func(a, b object) int { return cmp.Compare(b.probability, a.probability) })
	return objects, nil
}

package main

import (
	"image"
	"math"

	"golang.org/x/image/draw"

	"github.com/puretrt/puretrt/examples/internal/vision"
	"github.com/puretrt/puretrt/tensor"
)

// These are from the config.json of timm's resnet18.a1_in1k and resnet50.a1_in1k.
const (
	side      = 224
	shortSide = 235 // side / crop_pct
)

// preprocess does what timm does for evaluation: it scales the short side, crops the middle and normalizes.
func preprocess(photo image.Image) tensor.Tensor {
	size := photo.Bounds().Size()
	size = size.Mul(shortSide).Div(min(size.X, size.Y))
	margin := func(n int) int { return int(math.RoundToEven(float64(n-side) / 2)) } // as Python rounds
	scaled := image.Rectangle{Max: size}.Sub(image.Pt(margin(size.X), margin(size.Y)))

	// Catmull-Rom is Pillow's bicubic filter. What falls outside crop is not drawn.
	crop := image.NewRGBA(image.Rect(0, 0, side, side))
	draw.CatmullRom.Scale(crop, scaled, photo, photo.Bounds(), draw.Src, nil)
	return vision.Pixels(crop)
}

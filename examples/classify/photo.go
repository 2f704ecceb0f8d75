package main

import (
	"bytes"
	"fmt"
	"image"
	_ "image/jpeg"
	_ "image/png"
	"math"
	"os"

	"golang.org/x/image/draw"

	"github.com/puretrt/puretrt/tensor"
)

// These are from the config.json of timm's resnet18.a1_in1k and resnet50.a1_in1k.
const (
	side      = 224
	shortSide = 235 // side / crop_pct
)

var (
	mean = [3]float32{0.485, 0.456, 0.406}
	std  = [3]float32{0.229, 0.224, 0.225}
)

func readPhoto(path string) (image.Image, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	photo, _, err := image.Decode(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("%s is not a whole JPEG or PNG file: %w", path, err)
	}
	if photo.Bounds().Empty() {
		return nil, fmt.Errorf("%s has no pixels", path)
	}
	return photo, nil
}

// preprocess does what timm does for evaluation: it scales the short side, crops the middle and normalizes.
func preprocess(photo image.Image) tensor.Tensor {
	size := photo.Bounds().Size()
	size = size.Mul(shortSide).Div(min(size.X, size.Y))
	margin := func(n int) int { return int(math.RoundToEven(float64(n-side) / 2)) } // as Python rounds
	scaled := image.Rectangle{Max: size}.Sub(image.Pt(margin(size.X), margin(size.Y)))

	// Catmull-Rom is Pillow's bicubic filter. What falls outside crop is not drawn.
	crop := image.NewRGBA(image.Rect(0, 0, side, side))
	draw.CatmullRom.Scale(crop, scaled, photo, photo.Bounds(), draw.Src, nil)

	pixels := make([]float32, 3*side*side)
	for i := range side * side {
		for c := range 3 {
			pixels[c*side*side+i] = (float32(crop.Pix[4*i+c])/255 - mean[c]) / std[c]
		}
	}
	return tensor.Of(pixels, 1, 3, side, side)
}

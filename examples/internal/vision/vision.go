// Package vision has what the examples that look at photographs share.
package vision

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"io/fs"
	"math"
	"os"
	"slices"

	"github.com/disintegration/imaging"

	"github.com/puretrt/puretrt/tensor"
)

// Both models take pixels that are normalized with ImageNet's statistics.
var (
	mean = [3]float32{0.485, 0.456, 0.406}
	std  = [3]float32{0.229, 0.224, 0.225}
)

// ReadPhoto reads a JPEG or PNG file, and turns it upright if the camera said how.
func ReadPhoto(path string) (image.Image, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if _, format, _ := image.DecodeConfig(bytes.NewReader(data)); format != "jpeg" && format != "png" {
		return nil, fmt.Errorf("%s is not a JPEG or PNG file: convert it to one", path)
	}
	photo, err := imaging.Decode(bytes.NewReader(data), imaging.AutoOrientation(true))
	if err != nil {
		return nil, fmt.Errorf("%s is damaged or cut short: %w", path, err)
	}
	if photo.Bounds().Empty() {
		return nil, fmt.Errorf("%s has no pixels", path)
	}
	return photo, nil
}

// Pixels returns a normalized batch of one image, channels first.
func Pixels(photo *image.RGBA) tensor.Tensor {
	bounds := photo.Bounds()
	pixels := make([]float32, 0, 3*bounds.Dx()*bounds.Dy())
	for c := range 3 {
		for y := bounds.Min.Y; y < bounds.Max.Y; y++ {
			for x := bounds.Min.X; x < bounds.Max.X; x++ {
				pixels = append(pixels, (float32(photo.Pix[photo.PixOffset(x, y)+c])/255-mean[c])/std[c])
			}
		}
	}
	return tensor.Of(pixels, 1, 3, int64(bounds.Dy()), int64(bounds.Dx()))
}

// Softmax turns logits into probabilities.
func Softmax(logits []float32) []float64 {
	probabilities := make([]float64, len(logits))
	largest, sum := slices.Max(logits), 0.0 // With the largest taken off, nothing overflows.
	for i, logit := range logits {
		probabilities[i] = math.Exp(float64(logit - largest))
		sum += probabilities[i]
	}
	for i := range probabilities {
		probabilities[i] /= sum
	}
	return probabilities
}

// Names are the names of a model's classes.
type Names map[int]string

// Of returns the name of a class, or else its number.
func (n Names) Of(class int) string {
	if name, ok := n[class]; ok {
		return name
	}
	return fmt.Sprint("class ", class)
}

// ReadNames reads a Hugging Face config.json. A file that is not there has no names.
func ReadNames(path string) (Names, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var config struct {
		Names Names `json:"id2label"`
	}
	if err := json.Unmarshal(data, &config); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return config.Names, nil
}

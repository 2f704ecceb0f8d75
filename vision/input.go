package vision

import (
	"errors"
	"fmt"
	"image"
	"math"

	"github.com/puretrt/puretrt/tensor"
)

// inputFormat is how a model's input stores pixels.
type inputFormat struct {
	dataType    tensor.DataType
	elementSize int
	nhwc, bgr   bool
	padding     pixel
	// values has the bits of the element for each channel and level.
	values [3][256]uint32
}

// newInputFormat reads the format off an input, and sets o.Size where that fixes it.
func newInputFormat(input tensor.Info, o *Options) (*inputFormat, error) {
	shape := input.Shape
	if shape == nil {
		shape = tensor.Shape{-1, 3, -1, -1}
	}
	f := &inputFormat{dataType: input.DataType, elementSize: input.DataType.Bits() / 8, bgr: o.BGR}
	if len(shape) != 4 || shape[0] == 0 || shape[1] != 3 && shape[1] >= 0 && shape[3] != 3 {
		return nil, errors.New("pictures need the shape [N 3 H W] or [N H W 3]")
	}
	f.nhwc = shape[1] != 3 && shape[3] == 3
	size := image.Pt(int(shape[3]), int(shape[2]))
	if f.nhwc {
		size = image.Pt(int(shape[2]), int(shape[1]))
	}
	if err := o.takeSize(size); err != nil {
		return nil, err
	}
	padding := levels(o.Padding)
	f.padding = pixel{int32(padding.R), int32(padding.G), int32(padding.B)}
	return f, f.setValues(o)
}

// takeSize reconciles the options with the input's size, whose open sides are negative.
func (o *Options) takeSize(size image.Point) error {
	if o.Resize == Fit {
		if size.X >= 0 || size.Y >= 0 {
			return errors.New("with Fit the width and height must be dynamic: use Stretch or Letterbox")
		}
		return nil
	}
	if o.Size.X == 0 {
		o.Size = size
	}
	switch {
	case min(o.Size.X, o.Size.Y) <= 0:
		return errors.New("it leaves the picture's size open: set Options.Size")
	case max(o.Size.X, o.Size.Y) > maxInputSide:
		return fmt.Errorf("a side is beyond %d pixels", maxInputSide)
	case size.X >= 0 && size.X != o.Size.X, size.Y >= 0 && size.Y != o.Size.Y:
		return fmt.Errorf("the options ask for %dx%d pixels", o.Size.X, o.Size.Y)
	}
	return nil
}

func (f *inputFormat) setValues(o *Options) error {
	if f.dataType == tensor.TypeUint8 && (o.Mean != [3]float64{} || o.Std != [3]float64{1, 1, 1} || o.Scale != 1 && o.Scale != 1.0/255) {
		return errors.New("uint8 holds levels as they are: leave out Scale, Mean and Std")
	}
	for c := range f.values {
		for level := range f.values[c] {
			v := float32(o.value(c, level))
			switch f.dataType {
			case tensor.TypeFloat32:
				f.values[c][level] = math.Float32bits(v)
			case tensor.TypeFloat16:
				half := tensor.NewFloat16(v)
				f.values[c][level], v = uint32(half), half.Float32()
			case tensor.TypeUint8:
				f.values[c][level] = uint32(level)
			default:
				return errors.New("pictures need float32, float16 or uint8")
			}
			if math.IsInf(float64(v), 0) { // A model's run counts on finite values, and skips their scan.
				return fmt.Errorf("the Scale %v, Mean %v and Std %v take a level beyond %s", o.Scale, o.Mean, o.Std, f.dataType)
			}
		}
	}
	return nil
}

func (f *inputFormat) shape(rows int, size image.Point) [4]int64 {
	if f.nhwc {
		return [4]int64{int64(rows), int64(size.Y), int64(size.X), 3}
	}
	return [4]int64{int64(rows), 3, int64(size.Y), int64(size.X)}
}

func (f *inputFormat) rowBytes(size image.Point) int { return 3 * size.X * size.Y * f.elementSize }

// steps returns the elements from pixel to pixel, and to a pixel's red, green and blue.
func (f *inputFormat) steps(size image.Point) (pixelStep int32, channels [3]int32) {
	pixelStep, channelStep := int32(1), int32(size.X*size.Y)
	if f.nhwc {
		pixelStep, channelStep = 3, 1
	}
	if f.bgr {
		return pixelStep, [3]int32{2 * channelStep, channelStep, 0}
	}
	return pixelStep, [3]int32{0, channelStep, 2 * channelStep}
}

package vision_test

import (
	"fmt"
	"image"
	"image/color"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/tests/harness/fake"
	"github.com/puretrt/puretrt/vision"
)

func TestResizingIsOpenCVsAndPillows(t *testing.T) {
	filters := map[string]vision.Filter{"Bilinear": vision.Bilinear, "PillowBilinear": vision.PillowBilinear, "PillowBicubic": vision.PillowBicubic}
	for name, want := range harness.Arrays(t, "pictures/resized.npz") {
		var filter string
		var o vision.Options
		harness.Must(fmt.Sscan(name, &filter, &o.Size.X, &o.Size.Y))(t)
		o.Filter = filters[filter]
		assert.LessOrEqual(t, harness.MaxDifference(t, want.Bytes(), levels(t, vision.FromBytes(file(t, "noise.png")), o)), 1, name)
	}
}

func TestCropAndLetterboxArePartsOfTheResized(t *testing.T) {
	noise, want := vision.FromBytes(file(t, "noise.png")), harness.Arrays(t, "pictures/resized.npz")["PillowBicubic 16 12"].Bytes()
	o := vision.Options{Size: image.Pt(4, 14), Resize: vision.CenterCrop, CropFrom: image.Pt(16, 12), Filter: vision.PillowBicubic, Padding: color.White}
	got := levels(t, noise, o)
	for y := range 12 {
		assert.Equal(t, want[3*(16*y+6):][:12], got[12*(y+1):][:12])
	}
	assert.Equal(t, []byte{255, 255, 255}, got[:3])

	got = levels(t, noise, vision.Options{Size: image.Pt(16, 16), Resize: vision.Letterbox})
	assert.Equal(t, levels(t, noise, vision.Options{Size: image.Pt(16, 10)}), got[3*16*3:3*16*13])
	assert.Equal(t, []byte{114, 114, 114}, got[len(got)-3:])
}

func TestPlacement(t *testing.T) {
	side := image.Pt(224, 224)
	for _, c := range []struct {
		options vision.Options
		picture image.Point
		want    image.Rectangle
	}{
		{vision.Options{Size: image.Pt(640, 640), Resize: vision.Letterbox}, image.Pt(1920, 1080), image.Rect(0, 140, 640, 500)},
		{vision.Options{Size: image.Pt(640, 640), Resize: vision.Letterbox}, image.Pt(375, 501), image.Rect(80, 0, 559, 640)},
		{vision.Options{Size: side, Resize: vision.Letterbox}, image.Pt(5000, 1), image.Rect(0, 111, 224, 112)},
		{vision.Options{Size: side, Resize: vision.CenterCrop}, image.Pt(600, 400), image.Rect(-56, 0, 280, 224)},
		{vision.Options{Size: side, Resize: vision.CenterCrop, ShortSide: 235}, image.Pt(600, 400), image.Rect(-64, -6, 288, 229)},
		{vision.Options{Size: side, Resize: vision.CenterCrop, ShortSide: 235, RoundCropDown: true}, image.Pt(600, 400), image.Rect(-64, -5, 288, 230)},
		{vision.Options{Resize: vision.Fit, ShortSide: 800, LongSide: 1333}, image.Pt(640, 480), image.Rect(0, 0, 1066, 800)},
		{vision.Options{Resize: vision.Fit, ShortSide: 800, LongSide: 1333}, image.Pt(1920, 1080), image.Rect(0, 0, 1333, 750)},
	} {
		p := harness.Open(vision.NewPreprocessor(anyRGB, &c.options))(t)
		at := harness.Must(p.Placement(vision.FromImage(image.NewGray(image.Rectangle{Max: c.picture}))))(t)
		assert.Equal(t, c.want, at.Scaled, c)
		x, y := at.ToPicture(float32(c.want.Max.X), float32(c.want.Min.Y-9))
		assert.Equal(t, [2]float32{float32(c.picture.X), 0}, [2]float32{x, y})
	}
}

func TestValuesAndTheirOrder(t *testing.T) {
	picture := vision.FromFrame(vision.Frame{Format: vision.RGB, Width: 2, Height: 1, Planes: [3]vision.Plane{{Data: []byte{10, 20, 30, 40, 50, 60}}}})
	o := &vision.Options{Scale: 1, Mean: [3]float64{10, 0, 0}, Std: [3]float64{1, 2, 3}, BGR: true}
	for _, c := range []struct {
		input tensor.Info
		want  []float64
	}{
		{tensor.Info{DataType: tensor.TypeFloat32, Shape: tensor.Shape{1, 3, 1, 2}}, []float64{10, 20, 10, 25, 0, 30}},
		{tensor.Info{DataType: tensor.TypeFloat16, Shape: tensor.Shape{1, 1, 2, 3}}, []float64{10, 10, 0, 20, 25, 30}},
	} {
		got := harness.Must(harness.Open(vision.NewPreprocessor(c.input, o))(t).Prepare(tensor.Tensor{}, picture))(t)
		assert.Equal(t, c.input.Shape, got.Shape())
		assert.Equal(t, c.want, harness.Floats(t, got))
	}
}

func TestOptionsThatDoNotFit(t *testing.T) {
	fixed := tensor.Info{DataType: tensor.TypeFloat32, Shape: tensor.Shape{1, 3, 8, 8}}
	for want, c := range map[string]struct {
		input   tensor.Info
		options vision.Options
	}{
		"set Options.Size":          {anyRGB, vision.Options{}},
		"ask for 9x9":               {fixed, vision.Options{Size: image.Pt(9, 9)}},
		"must be dynamic":           {fixed, vision.Options{Resize: vision.Fit, ShortSide: 8}},
		"ShortSide needs":           {fixed, vision.Options{ShortSide: 8}},
		"give no number":            {fixed, vision.Options{Std: [3]float64{1}}},
		"beyond float16":            {tensor.Info{DataType: tensor.TypeFloat16, Shape: fixed.Shape}, vision.Options{Scale: 1000}},
		"beyond float32":            {fixed, vision.Options{Scale: 1e38}},
		"levels as they are":        {anyRGB, vision.Options{Size: image.Pt(9, 9), Mean: [3]float64{1}}},
		"[N 3 H W]":                 {tensor.Info{DataType: tensor.TypeFloat32, Shape: tensor.Shape{1, 1, 8, 8}}, vision.Options{}},
		"float32, float16 or uint8": {tensor.Info{DataType: tensor.TypeInt64, Shape: fixed.Shape}, vision.Options{}},
	} {
		_, err := vision.NewPreprocessor(c.input, &c.options)
		assert.ErrorContains(t, err, want)
	}
}

func TestJPEGsGoToNVJPEGTogether(t *testing.T) {
	onFake(t)
	o := vision.Options{Size: image.Pt(9, 9)}
	p, dst := harness.Open(vision.NewPreprocessor(anyRGB, &o))(t), harness.Open(cuda.Device(1).NewTensor(tensor.TypeUint8, 0))(t)
	prepare := func(batches, singles int, files ...[]byte) {
		t.Helper()
		var pictures []vision.Picture
		var want []byte
		for _, data := range files {
			pictures, want = append(pictures, vision.FromBytes(data)), append(want, levels(t, vision.FromBytes(data), o)...)
		}
		fake.Reset()
		harness.Must(p.Prepare(dst.Ref(), pictures...))(t)
		assert.LessOrEqual(t, harness.MaxDifference(t, want, harness.Must(dst.Download())(t).Bytes()), 1)
		assert.Equal(t, []int{batches, singles}, []int{fake.Calls("nvjpegDecodeBatched"), fake.Calls("nvjpegDecode")})
	}
	taken := func(name string) []byte { return fake.JPEG(t, file(t, name)) }
	prepare(1, 0, taken("baseline.jpg"), taken("exif6.jpg"), taken("grey.jpg"))
	prepare(1, 1, taken("progressive.jpg"), taken("444.jpg"))
	prepare(0, 0, file(t, "cmyk.jpg"), file(t, "rgb.jpg"), file(t, "alpha.png"))
	prepare(1, 2, taken("baseline.jpg"), file(t, "exif3.jpg")) // nvJPEG refuses the second.
	prepare(1, 0, taken("baseline.jpg"), taken("exif3.jpg"))

	require.NoError(t, p.Close())
	_, err := p.Prepare(dst.Ref(), vision.FromBytes(taken("grey.jpg")))
	assert.ErrorIs(t, err, cuda.ErrClosed)
}

func TestFailuresOnTheGPULeakNothing(t *testing.T) {
	onFake(t)
	dst := harness.Open(cuda.Device(0).NewTensor(tensor.TypeUint8, 999))(t)
	picture := vision.FromBytes(fake.JPEG(t, file(t, "baseline.jpg")))
	for function, fails := range map[string]bool{
		"cuModuleLoadDataEx": true, "cuModuleGetFunction": true, "cudaMalloc": true, "cudaHostAlloc": true, "cuLaunchKernel": true,
		"nvjpegCreateEx": false, "nvjpegJpegStateCreate": false, "nvjpegDecodeBatchedInitialize": false,
	} {
		p := harness.Open(vision.NewPreprocessor(anyRGB, &vision.Options{Size: image.Pt(9, 9)}))(t)
		fake.Fail(function, 0, 2)
		_, err := p.Prepare(dst.Ref(), picture)
		assert.Equal(t, fails, err != nil, "%s: %v", function, err)
		fake.Reset()
		harness.Must(p.Prepare(dst.Ref(), picture))(t)
	}
}

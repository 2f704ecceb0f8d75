package gpu_test

import (
	"image"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/nvjpeg"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/tests/harness/fake"
	"github.com/puretrt/puretrt/vision"
)

var rgbInput = tensor.Info{DataType: tensor.TypeUint8, Shape: tensor.Shape{-1, -1, -1, 3}}

func noisyFrame(format vision.Format, width, height, stride int) vision.Frame {
	return vision.Frame{Format: format, Width: width, Height: height, Planes: [3]vision.Plane{{Data: harness.Noise(2 * stride * (height + 1)), Stride: stride}}}
}

// prepareBothWays returns the twin's input, and the GPU's.
func prepareBothWays(t *testing.T, p *vision.Preprocessor, pictures ...vision.Picture) (want, got []byte) {
	t.Helper()
	dst := harness.Open(cuda.Device(0).NewTensor(tensor.TypeUint8, 0))(t)
	harness.Must(p.Prepare(dst.Ref(), pictures...))(t)
	twin := harness.Must(p.Prepare(tensor.Tensor{}, pictures...))(t)
	assert.Equal(t, twin.String(), dst.String())
	return twin.Bytes(), harness.Must(dst.Download())(t).Bytes()
}

func TestVisionKernelsEqualTheirTwin(t *testing.T) {
	harness.Check(t)
	stream := harness.Open(cuda.Device(0).NewStream())(t)
	onGPU := noisyFrame(vision.NV12, 45, 31, 64)
	onGPU.ColorSpace, onGPU.Stream = vision.BT709, stream
	memory := harness.Open(cuda.Device(0).Allocate(64*31 + 64*15 + 46))(t) // to the last sample
	harness.Must(memory.WriteAt(onGPU.Planes[0].Data[:memory.Len()], 0))(t)
	onGPU.Planes[0].Data, onGPU.Planes[0].Memory = nil, memory
	pictures := []vision.Picture{
		vision.FromFrame(onGPU), vision.FromFrame(noisyFrame(vision.I420, 7, 90, 8)), vision.FromFrame(noisyFrame(vision.BGR, 1, 1, 3)),
		vision.FromFrame(noisyFrame(vision.NV12, 99, 63, 100)), vision.FromFrame(noisyFrame(vision.NV12, 1920, 1080, 2048)),
		vision.FromBytes(harness.Bytes(t, "pictures/exif6.png")), vision.FromBytes(harness.Bytes(t, "pictures/cmyk.jpg")),
	}
	inputs := []tensor.Info{
		{DataType: tensor.TypeFloat32, Shape: tensor.Shape{-1, 3, 21, 33}},
		{DataType: tensor.TypeFloat16, Shape: tensor.Shape{-1, 21, 33, 3}},
		{DataType: tensor.TypeUint8, Shape: tensor.Shape{-1, 3, 21, 33}},
	}
	for filter := range vision.PillowBicubic + 1 {
		for resize := range vision.CenterCrop + 1 {
			o := vision.Options{Filter: filter, Resize: resize, BGR: resize == vision.Letterbox}
			p := harness.Open(vision.NewPreprocessor(inputs[(int(filter)+int(resize))%3], &o))(t)
			batch := pictures
			if filter != vision.Bilinear && !harness.Real() { // The fake GPU is slow to read every pixel of 1080p.
				batch = slices.Delete(slices.Clone(batch), 4, 5)
			}
			want, got := prepareBothWays(t, p, batch...)
			assert.Zero(t, harness.MaxDifference(t, want, got), "filter %d, resize %d", filter, resize)
		}
	}

	require.NoError(t, memory.Close())
	p := harness.Open(vision.NewPreprocessor(inputs[0], nil))(t)
	_, err := p.Prepare(harness.Open(cuda.Device(0).NewTensor(tensor.TypeUint8, 0))(t).Ref(), pictures...)
	assert.ErrorIs(t, err, cuda.ErrClosed)
	assert.ErrorContains(t, err, "picture 0")
}

func TestVisionDecodesAsGoDoes(t *testing.T) {
	harness.Check(t)
	stream := harness.Open(cuda.Device(0).NewStream())(t)
	if err := nvjpeg.Available(); err != nil {
		t.Skip("SKIPPED:", err)
	}
	decoder := harness.Open(nvjpeg.NewDecoder(stream))(t)
	t.Log("hardware decoder:", decoder.Hardware)

	files := map[string][]byte{"noise": harness.NoisyJPEG(t, 141, 77)}
	for name := range harness.Arrays(t, "pictures/files.npz") {
		if strings.HasSuffix(name, ".jpg") {
			files[name] = harness.Bytes(t, "pictures/"+name)
		}
	}
	for name, data := range files {
		files[name] = fake.JPEG(t, data)
	}
	if harness.Real() {
		files["1080p"], files["odd"], files["1x1"] = harness.NoisyJPEG(t, 1920, 1080), harness.NoisyJPEG(t, 1001, 333), harness.NoisyJPEG(t, 1, 1)
	}
	const tolerance = 5 // JPEG leaves the rounding of its cosine transform open.
	p := harness.Open(vision.NewPreprocessor(rgbInput, &vision.Options{Size: image.Pt(64, 48)}))(t)
	var all []vision.Picture
	for name, data := range files {
		all = append(all, vision.FromBytes(data))
		want, got := prepareBothWays(t, p, vision.FromBytes(data))
		t.Log(name, "differs by", harness.MaxDifference(t, want, got))
		assert.LessOrEqual(t, harness.MaxDifference(t, want, got), tolerance, name)
	}
	want, got := prepareBothWays(t, p, all...)
	assert.LessOrEqual(t, harness.MaxDifference(t, want, got), tolerance)

	// Go's decoder would hide an nvJPEG that takes nothing.
	planes := harness.Open(cuda.Device(0).Allocate(3 * 256 * 77))(t)
	for _, simple := range []bool{true, false} {
		images := []nvjpeg.Image{{Data: files["noise"], Address: planes.Pointer(), Pitch: 256, Height: 77, Simple: simple}}
		require.NoError(t, decoder.Decode(images))
		require.NoError(t, stream.Synchronize())
		assert.NoError(t, images[0].Err)
	}
}

func TestVisionOutlivesDamagedJPEGs(t *testing.T) {
	harness.Isolated(t, func() {
		p := harness.Open(vision.NewPreprocessor(rgbInput, &vision.Options{Size: image.Pt(8, 8), MaxPixels: 1 << 20}))(t)
		dst := harness.Open(cuda.Device(0).NewTensor(tensor.TypeUint8, 0))(t)
		good := harness.NoisyJPEG(t, 160, 96)
		harness.Must(p.Prepare(dst.Ref(), vision.FromBytes(good)))(t)
		want := harness.Must(dst.Download())(t).Bytes()
		var refused, tried int
		for _, file := range [][]byte{good, harness.Bytes(t, "pictures/progressive.jpg"), harness.Bytes(t, "pictures/restarts.jpg")} {
			for at := 2; at < len(file); at += 3 + at/100 {
				damaged := slices.Clone(file)
				damaged[at] ^= 0xa5
				tried++
				_, err := p.Prepare(dst.Ref(), vision.FromBytes(good), vision.FromBytes(damaged))
				if err != nil {
					require.ErrorIs(t, err, vision.ErrPicture, "byte %d", at)
					refused++
					continue
				}
				_, err = p.Prepare(tensor.Tensor{}, vision.FromBytes(damaged))
				assert.NoError(t, err, "the GPU took a file of %d bytes with damage at byte %d", len(file), at)
				require.LessOrEqual(t, harness.MaxDifference(t, want, harness.Must(dst.Download())(t).Bytes()[:len(want)]), 5, "beside damage at byte %d", at)
			}
		}
		t.Logf("of %d damaged files the GPU refused %d", tried, refused)
		assert.Positive(t, refused)
	})
}

func TestVisionFrameAllocatesNothing(t *testing.T) {
	harness.Check(t)
	harness.CountsAllocations(t)
	dst := harness.Open(cuda.Device(0).NewTensor(tensor.TypeUint8, 0))(t)
	frame := noisyFrame(vision.NV12, 64, 48, 64)
	for filter := range vision.PillowBicubic + 1 {
		p := harness.Open(vision.NewPreprocessor(rgbInput, &vision.Options{Size: image.Pt(16, 16), Filter: filter}))(t)
		var err error
		assert.Zero(t, testing.AllocsPerRun(20, func() { _, err = p.Prepare(dst.Ref(), vision.FromFrame(frame)) }))
		assert.NoError(t, err)
	}
}

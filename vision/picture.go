package vision

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	_ "image/jpeg" // registers the format
	_ "image/png"  // registers the format

	"github.com/puretrt/puretrt/cuda"
)

// ErrPicture matches the error for a picture that is damaged, cut short, too large or in an unknown format.
var ErrPicture = errors.New("bad picture")

func badPicture(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrPicture, fmt.Errorf(format, args...))
}

// Picture is a file's bytes, an image or a frame. It refers to the caller's memory, which
// is read only during a call that takes the picture. That call also checks it.
type Picture struct {
	file    []byte
	image   image.Image
	frame   Frame
	isFrame bool
}

// FromBytes is the picture in a JPEG or PNG file, or in any format that is registered with
// package image. It is turned upright as its EXIF orientation says.
func FromBytes(file []byte) Picture { return Picture{file: file} }

// FromImage is the picture in m, with its bounds moved to the origin. Alpha is dropped, as
// by OpenCV's imread and Pillow's convert("RGB").
func FromImage(m image.Image) Picture { return Picture{image: m} }

// FromFrame is the picture in a frame of a camera or a video decoder.
func FromFrame(f Frame) Picture { return Picture{frame: f, isFrame: true} }

// RGBA returns the upright picture, in the coordinates that boxes have. It refuses more than [DefaultMaxPixels].
func (p Picture) RGBA() (*image.RGBA, error) {
	var s source
	if err := s.open(&p, DefaultMaxPixels); err != nil {
		return nil, err
	}
	if err := s.jpeg.check(); err != nil {
		return nil, err
	}
	if err := s.moveToHost(); err != nil {
		return nil, err
	}
	m := image.NewRGBA(image.Rectangle{Max: s.size()})
	for y := range m.Rect.Dy() {
		for x := range m.Rect.Dx() {
			v := s.readPixel(int32(x), int32(y))
			copy(m.Pix[m.PixOffset(x, y):], []byte{byte(v[0]), byte(v[1]), byte(v[2]), 255})
		}
	}
	return m, nil
}

// source is a picture that has been checked: three channels of samples, or a file that is still to be decoded.
type source struct {
	storage
	planes   [3]plane
	channels [3]channel
	stream   *cuda.Stream // that writes planes on the GPU

	file []byte
	jpeg jpegInfo
}

// storage says how samples make the upright picture. It is part of the kernels' Picture.
type storage struct {
	matrix                        matrix
	width, height, shiftX, shiftY int32
	transpose, flipX, flipY       int32
}

// plane is bytes on the host, or size bytes at offset in memory.
type plane struct {
	data         []byte
	memory       *cuda.Memory
	offset, size int
}

func hostPlane(data []byte) plane { return plane{data: data, size: len(data)} }

// channel is where in a plane the samples of one colour are.
type channel struct{ plane, offset, stride, step int }

// interleaved returns channels that share one plane.
func interleaved(stride, step, r, g, b int) [3]channel {
	return [3]channel{{0, r, stride, step}, {0, g, stride, step}, {0, b, stride, step}}
}

// size is that of the upright picture.
func (s *source) size() image.Point {
	if s.transpose != 0 {
		return image.Pt(int(s.height), int(s.width))
	}
	return image.Pt(int(s.width), int(s.height))
}

// open checks a picture. It leaves a file undecoded.
func (s *source) open(p *Picture, maxPixels int) error {
	*s = source{}
	switch {
	case p.isFrame:
		if err := s.setSize(p.frame.Width, p.frame.Height, maxPixels); err != nil {
			return err
		}
		return s.setFrame(&p.frame)
	case p.image != nil:
		if err := s.setSize(p.image.Bounds().Dx(), p.image.Bounds().Dy(), maxPixels); err != nil {
			return err
		}
		return s.setImage(p.image)
	case len(p.file) == 0:
		return badPicture("it is empty")
	case bytes.HasPrefix(p.file, []byte{0xff, markerSOI}):
		var err error
		s.file, s.jpeg, err = parseJPEG(p.file)
		if err != nil {
			return err
		}
		s.setOrientation(s.jpeg.orientation)
		return s.setSize(s.jpeg.width, s.jpeg.height, maxPixels)
	}
	config, format, err := image.DecodeConfig(bytes.NewReader(p.file))
	if errors.Is(err, image.ErrFormat) {
		return badPicture("it is not a JPEG or PNG file: convert it to one")
	} else if err != nil {
		return badPicture("the file is damaged or cut short: %w", err)
	}
	s.file = p.file
	if format == "png" {
		s.setOrientation(pngOrientation(p.file))
	}
	return s.setSize(config.Width, config.Height, maxPixels)
}

// maxSide keeps the kernels' positions within an int32.
const maxSide = 1 << 20

func (s *source) setSize(width, height, maxPixels int) error {
	switch {
	case width <= 0 || height <= 0:
		return badPicture("at %dx%d it has no pixels", width, height)
	case width > maxSide || height > maxSide:
		return badPicture("at %dx%d it has a side beyond %d pixels", width, height, maxSide)
	case width > maxPixels/height:
		return badPicture("at %dx%d it has more than the %d pixels of Options.MaxPixels", width, height, maxPixels)
	}
	s.width, s.height = int32(width), int32(height)
	return nil
}

// decode decodes a file in Go.
func (s *source) decode() error {
	if s.file == nil {
		return nil
	}
	m, _, err := image.Decode(bytes.NewReader(s.file))
	if err != nil {
		return badPicture("the file is damaged, cut short or of a rare kind: %w", err)
	}
	if m.Bounds().Size() != image.Pt(int(s.width), int(s.height)) {
		return badPicture("the file says %dx%d, and holds %v", s.width, s.height, m.Bounds())
	}
	s.file = nil
	return s.setImage(m)
}

// moveToHost makes every plane Go memory.
func (s *source) moveToHost() error {
	if s.stream != nil {
		if err := s.stream.Synchronize(); err != nil {
			return err
		}
	}
	for i, p := range s.planes {
		if p.memory == nil {
			continue
		}
		s.planes[i] = hostPlane(make([]byte, p.size))
		if _, err := p.memory.ReadAt(s.planes[i].data, int64(p.offset)); err != nil {
			return err
		}
	}
	return s.decode()
}

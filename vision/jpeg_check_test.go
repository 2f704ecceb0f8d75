package vision

import (
	"bytes"
	"image/jpeg"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/tests/harness"
)

// checkJPEG is all that stands between a file and nvJPEG's pixels.
func checkJPEG(file []byte) error {
	var s source
	if err := s.open(&Picture{file: file}, 1<<22); err != nil {
		return err
	}
	return s.jpeg.check()
}

func TestTheCheckRefusesWhatGoRefuses(t *testing.T) {
	files := map[string][]byte{"noise": harness.NoisyJPEG(t, 48, 32)}
	for _, name := range []string{"422.jpg", "444.jpg", "grey.jpg", "progressive.jpg", "restarts.jpg"} {
		files[name] = harness.Bytes(t, "pictures/"+name)
	}
	for name, file := range files {
		require.NoError(t, checkJPEG(file), name)
		for at := 2; at < len(file); at++ {
			for _, flipped := range []byte{0xa5, 1, 0x10, ^file[at]} {
				damaged := slices.Clone(file)
				damaged[at] ^= flipped
				if parsed, info, _ := parseJPEG(damaged); info.forGPU && checkJPEG(damaged) == nil {
					_, err := jpeg.Decode(bytes.NewReader(parsed))
					assert.NoError(t, err, "%s, byte %d ^ %#x", name, at, flipped)
				}
			}
		}
	}
}

// withSize changes the size that a baseline JPEG states.
func withSize(file []byte, width, height int) []byte {
	file = slices.Clone(file)
	copy(file[bytes.Index(file, []byte{0xff, markerBaseline})+5:], []byte{byte(height >> 8), byte(height), byte(width >> 8), byte(width)})
	return file
}

func TestTheNumberOfBlocksMustFit(t *testing.T) {
	for _, side := range []int{64, 1280} {
		file := harness.NoisyJPEG(t, side, side)
		coded, end := file[:len(file)-2], file[len(file)-2:]
		for name, c := range map[string]struct {
			file []byte
			want error
		}{
			"whole":                   {file, nil},
			"zeros before the end":    {slices.Concat(coded, make([]byte, 99), end), nil},
			"stray bytes":             {slices.Concat(coded, []byte{0x12, 0x34, 0x56}, end), nil},
			"a row below the picture": {withSize(file, side, side-16), nil},
			"a row too few":           {withSize(file, side, side+1), errCodedData},
			"shifted rows":            {withSize(file, side-16, side), errCodedData},
			"cut, with an end":        {slices.Concat(coded[:len(coded)-9], end), errCodedData},
			"a hole":                  {slices.Concat(file[:len(file)/2], file[len(file)/2+512:]), errCodedData},
			"no such code":            {slices.Concat(file[:len(file)*7/8], bytes.Repeat([]byte{0xff, 0}, 6), file[len(file)*7/8:]), errCodedData},
		} {
			assert.Equal(t, c.want, checkJPEG(c.file), "%s, %d", name, side)
		}
	}
}

func BenchmarkJPEGCheck(b *testing.B) {
	file := harness.NoisyJPEG(b, 1920, 1080)
	for name, read := range map[string]func() error{
		"check": func() error { return checkJPEG(file) },
		"image/jpeg": func() error {
			_, err := jpeg.Decode(bytes.NewReader(file))
			return err
		},
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(file)))
			for b.Loop() {
				require.NoError(b, read())
			}
		})
	}
}

package npy_test

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tensor/npy"
)

// entries returns the files in an archive that NumPy wrote.
func entries(t testing.TB, name string) map[string][]byte {
	archive, err := zip.OpenReader(filepath.Join("testdata", name))
	require.NoError(t, err)
	defer func() { _ = archive.Close() }()
	files := map[string][]byte{}
	for _, f := range archive.File {
		r, err := f.Open()
		require.NoError(t, err)
		files[strings.TrimSuffix(f.Name, ".npy")], err = io.ReadAll(r)
		require.NoError(t, err)
	}
	return files
}

func file(header string, data ...byte) []byte {
	b := binary.LittleEndian.AppendUint16([]byte("\x93NUMPY\x01\x00"), uint16(len(header)))
	return append(append(b, header...), data...)
}

func TestReadsEveryForm(t *testing.T) {
	arrays, err := npy.ReadNPZFile("testdata/forms.npz")
	require.NoError(t, err)
	require.Len(t, arrays, 24)
	want := make([]int64, 24)
	for i := range want {
		want[i] = int64(i)
	}
	for name, a := range arrays {
		assert.Equal(t, strings.Fields(name)[0]+"[2 3 4]", a.String())
		got := make([]int64, 24)
		require.NoError(t, tensor.Convert(tensor.Of(got, 24), a))
		assert.Equal(t, want, got, name)
	}

	arrays, err = npy.ReadNPZFile("testdata/special.npz")
	require.NoError(t, err)
	assert.Equal(t, tensor.Of([]float64{2.5}), arrays["scalar"])
	assert.Equal(t, tensor.Of([]bool{true, false}, 2), arrays["mask/输入:0"])
	assert.Equal(t, "float32[0 3]", arrays["empty"].String())
}

func TestWritesWhatNumPyWrites(t *testing.T) {
	for _, archive := range []string{"forms.npz", "special.npz"} {
		for name, want := range entries(t, archive) {
			if strings.Contains(name, " ") {
				continue // not the form that Write chooses
			}
			a, err := npy.Read(iotest.OneByteReader(bytes.NewReader(want)))
			require.NoError(t, err)
			var got bytes.Buffer
			require.NoError(t, npy.Write(&got, a))
			assert.Equal(t, want, got.Bytes(), name)
		}
	}
}

func TestRefusesWhatIsNotNumeric(t *testing.T) {
	for cause, data := range entries(t, "refused.npz") {
		_, err := npy.Read(bytes.NewReader(data))
		assert.ErrorContains(t, err, cause)
	}
	_, err := npy.ReadNPZFile("testdata/refused.npz")
	assert.ErrorContains(t, err, `refused.npz: array "objects"`)
}

func TestHeadersOfOtherWriters(t *testing.T) {
	a, err := npy.Read(bytes.NewReader(file(`{"shape":(2L,1L),"fortran_order":False,"descr":"b1"}`, 0, 255)))
	require.NoError(t, err)
	assert.Equal(t, tensor.Of([]bool{false, true}, 2, 1), a)
}

func TestDamagedFiles(t *testing.T) {
	shaped := func(dims string) []byte {
		return file("{'descr': '<f4', 'fortran_order': False, 'shape': (" + dims + ")}")
	}
	for want, data := range map[string][]byte{
		"empty":        nil,
		"as .npz":      []byte("PK\x03\x04...."),
		"git lfs pull": []byte("version https://git-lfs"),
		"numpy.save":   []byte("1,2,3\n"),
		"version 9":    []byte("\x93NUMPY\x09\x00"),
		"damaged":      shaped("-1,"),
		"too large":    shaped("4294967296, 4294967296"),
		"limit is 64":  shaped(strings.Repeat("1,", 65)),
	} {
		_, err := npy.Read(bytes.NewReader(data))
		assert.ErrorContains(t, err, want)
	}
	whole := entries(t, "forms.npz")["int16"]
	for n := 1; n < len(whole); n++ {
		_, err := npy.Read(bytes.NewReader(whole[:n]))
		assert.ErrorContains(t, err, "cut short")
		_, err = npy.Read(iotest.HalfReader(bytes.NewReader(whole[:n])))
		assert.ErrorContains(t, err, "cut short")
	}
}

func TestPromisedDataIsNotAllocated(t *testing.T) {
	data := file("{'descr': '<f4', 'fortran_order': False, 'shape': (1000000000,)}", 1, 2, 3)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for _, r := range []io.Reader{bytes.NewReader(data), io.MultiReader(bytes.NewReader(data))} {
		_, err := npy.Read(r)
		assert.ErrorContains(t, err, "needs 4000000000 bytes of data and there are 3")
	}
	runtime.ReadMemStats(&after)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20))
}

func TestLongStream(t *testing.T) {
	data := make([]int32, 100_001)
	for i := range data {
		data[i] = int32(i)
	}
	want := tensor.Of(data, int64(len(data)))
	var buf bytes.Buffer
	require.NoError(t, npy.Write(&buf, want))
	buf.WriteString("next")
	got, err := npy.Read(io.MultiReader(&buf))
	require.NoError(t, err)
	assert.Equal(t, want, got)
	assert.Equal(t, "next", buf.String())
}

func TestWriteFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "模型 é.npy")
	require.NoError(t, npy.WriteFile(path, tensor.Of([]tensor.BFloat16{tensor.NewBFloat16(-1.5)}, 1)))
	assert.ErrorContains(t, npy.WriteFile(path, tensor.Zeros(tensor.TypeInt4, 2)), "no int4 in NumPy")
	got, err := npy.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, tensor.Of([]float32{-1.5}, 1), got)
}

func TestArchiveDamage(t *testing.T) {
	want := tensor.Map{"a": tensor.Of([]uint8("payload"), 7), "b/c": tensor.Of([]int64{1})}
	var buf bytes.Buffer
	require.NoError(t, npy.WriteNPZ(&buf, want))
	read := func(b []byte) (tensor.Map, error) { return npy.ReadNPZ(bytes.NewReader(b), int64(len(b))) }
	got, err := read(buf.Bytes())
	require.NoError(t, err)
	assert.Equal(t, want, got)

	_, err = read(bytes.Replace(buf.Bytes(), []byte("payload"), []byte("paYload"), 1))
	assert.ErrorIs(t, err, zip.ErrChecksum)
	_, err = read(buf.Bytes()[:buf.Len()/2])
	assert.ErrorContains(t, err, "cut short")

	buf.Reset()
	w := zip.NewWriter(&buf)
	_, err = w.CreateRaw(&zip.FileHeader{Name: "x.npy", Method: zip.Deflate, UncompressedSize64: 1 << 40})
	require.NoError(t, err)
	require.NoError(t, w.Close())
	_, err = read(buf.Bytes())
	assert.ErrorContains(t, err, "16 GiB")
}

func TestOneDamagedByteNeverChangesAnArray(t *testing.T) {
	data, err := os.ReadFile("testdata/special.npz")
	require.NoError(t, err)
	want, err := npy.ReadNPZFile("testdata/special.npz")
	require.NoError(t, err)
	for i := range data {
		for _, flip := range []byte{0x01, 0x80, 0xff} {
			data[i] ^= flip
			got, _ := npy.ReadNPZ(bytes.NewReader(data), int64(len(data)))
			for name, array := range got {
				if original, ok := want[name]; ok { // a name has no checksum
					assert.Equal(t, original, array, "byte %d", i)
				}
			}
			data[i] ^= flip
		}
	}
}

func TestArchivesOfOtherTools(t *testing.T) {
	var array bytes.Buffer
	want := tensor.Of([]int8{1}, 1)
	require.NoError(t, npy.Write(&array, want))
	read := func(name string, method uint16) (tensor.Map, error) {
		var buf bytes.Buffer
		w := zip.NewWriter(&buf)
		entry, err := w.Create("x.npy")
		require.NoError(t, err)
		_, err = entry.Write(array.Bytes())
		require.NoError(t, err)
		_, err = w.CreateRaw(&zip.FileHeader{Name: name, Method: method})
		require.NoError(t, err)
		require.NoError(t, w.Close())
		return npy.ReadNPZ(bytes.NewReader(buf.Bytes()), int64(buf.Len()))
	}
	for _, name := range []string{".DS_Store", "sub/Thumbs.db", "__MACOSX/._x.npy", "sub/"} {
		got, err := read(name, zip.Store)
		require.NoError(t, err, name)
		assert.Equal(t, tensor.Map{"x": want}, got)
	}
	_, err := read("archive/data.pkl", zip.Store)
	assert.ErrorContains(t, err, "torch.save")
	_, err = read("y.npy", 14) // LZMA
	assert.ErrorContains(t, err, "savez_compressed")
}

func FuzzRead(f *testing.F) {
	for _, archive := range []string{"forms.npz", "special.npz", "refused.npz"} {
		for _, data := range entries(f, archive) {
			f.Add(data)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		a, err := npy.Read(bytes.NewReader(data))
		if err != nil {
			return
		}
		var buf bytes.Buffer
		require.NoError(t, npy.Write(&buf, a))
		again, err := npy.Read(io.MultiReader(&buf))
		require.NoError(t, err)
		require.Equal(t, a, again)
	})
}

func FuzzReadNPZ(f *testing.F) {
	for _, archive := range []string{"special.npz", "refused.npz"} {
		data, err := os.ReadFile(filepath.Join("testdata", archive))
		require.NoError(f, err)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		arrays, _ := npy.ReadNPZ(bytes.NewReader(data), int64(len(data)))
		for _, a := range arrays {
			require.NoError(t, a.Validate())
		}
	})
}

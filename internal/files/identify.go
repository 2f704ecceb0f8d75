// Package files identifies, reads and writes the files that users name.
//
// [Identify] tells TensorRT plans and ONNX models from each other, and from the files that people
// pass by mistake. [ReadChecked] reads within a limit, and [Write] writes a file whole or not at all.
// Errors say what is wrong and what to do. The package links no protobuf, so every other one can use it.
package files

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
)

// Kind is what a file holds.
type Kind uint8

// The kinds of file that can be run.
const (
	Plan Kind = iota + 1
	ONNX
)

var (
	// ErrCorrupt is wrapped by the errors for a file that is empty, cut short or
	// longer than its header says.
	ErrCorrupt = errors.New("the file is incomplete or corrupt")
	// ErrNotModel is wrapped by the errors for any other kind of file.
	ErrNotModel = errors.New("not an ONNX model or a TensorRT plan")
	// ErrWantPlan is the error for a model where a plan is wanted.
	ErrWantPlan = errors.New("this is an ONNX model, not a TensorRT plan: build a plan with `puretrt build`, or open the model with session.Open")
	// ErrWantONNX is the error for a plan where a model is wanted.
	ErrWantONNX = errors.New("this is a TensorRT plan, not an ONNX model: give the .onnx file that it was built from, or run the plan as it is with `puretrt run` or session.Open")
)

// Info is what a file's first bytes say about it.
type Info struct {
	Kind Kind
	// Offset and Size place the plan or model in the file. Size is -1 for a
	// stream whose header does not give it.
	Offset, Size int64

	// The rest is for plans only.
	RTX                        bool
	HasVersion                 bool // false before TensorRT 8.6
	Major, Minor, Patch, Build int
	Metadata                   []byte // the JSON that Ultralytics puts before a plan
}

// Require returns ErrWantPlan or ErrWantONNX unless the file is of the given kind.
func (i Info) Require(kind Kind) error {
	switch {
	case i.Kind == kind:
		return nil
	case kind == Plan:
		return ErrWantPlan
	}
	return ErrWantONNX
}

// HeadSize is how many of a file's first bytes are needed to recognize any format. Tar's signature is at byte 257.
const HeadSize = 512

// Identify says what the size bytes of r hold, reading little of them. It checks
// lengths, not contents: the file can still be invalid.
func Identify(r io.ReaderAt, size int64) (Info, error) {
	head, err := readAt(r, 0, min(size, HeadSize))
	if err != nil {
		return Info{}, err
	}
	if n := headerSize(head); min(n, size) > int64(len(head)) {
		head, err = readAt(r, 0, min(n, size))
		if err != nil {
			return Info{}, err
		}
	}
	info, err := identifyHead(head)
	switch {
	case err != nil:
	case info.Kind == ONNX:
		info.Size, err = size, checkONNX(r, size)
	case info.Size < 0:
		info.Size = size - info.Offset
	case info.Size != size-info.Offset:
		err = lengthError(size-info.Offset, info.Size)
	}
	if err != nil {
		return Info{}, err
	}
	return info, nil
}

// IdentifyBytes is Identify for a file in memory.
func IdentifyBytes(data []byte) (Info, error) {
	return Identify(bytes.NewReader(data), int64(len(data)))
}

// IdentifyFile is Identify for a path, which its errors name.
func IdentifyFile(path string) (Info, error) {
	st, err := os.Stat(path)
	switch {
	case err != nil:
		if target, linkErr := os.Readlink(path); linkErr == nil && errors.Is(err, fs.ErrNotExist) {
			return Info{}, fmt.Errorf("%s is a link to %s, which is missing (%w): copy or mount that too", path, target, fs.ErrNotExist)
		}
		return Info{}, err
	case st.IsDir():
		return Info{}, fmt.Errorf("%s: %w: it is a folder: give the path of the .onnx or plan file in it", path, ErrNotModel)
	case !st.Mode().IsRegular():
		return Info{}, fmt.Errorf("%s: %w: it is a pipe or a device: save the data to a file first", path, ErrNotModel)
	}
	f, err := Open(path)
	if err != nil {
		return Info{}, err
	}
	defer func() { _ = f.Close() }()
	st, err = f.Stat() // the path may have been replaced since
	if err != nil {
		return Info{}, err
	}
	info, err := Identify(f, st.Size())
	if err == nil {
		return info, nil
	}
	// Weights have no signature, and can start like anything.
	if m := weightsName.FindStringSubmatch(filepath.Base(path)); m != nil {
		err = fmt.Errorf("%w: by its name it holds a model's external weights: give %s, and keep this file beside it", ErrNotModel, m[1])
	}
	return Info{}, fmt.Errorf("%s: %w", path, err)
}

var weightsName = regexp.MustCompile(`^(.+\.onnx)[._]data(_\d+)?$`)

// IdentifyStream is Identify for a stream of unknown size, of which it takes the
// first bytes. The reader that it returns gives the whole plan or model, without
// any metadata before it, and fails with ErrCorrupt if a plan turns out shorter
// or longer than its header says.
func IdentifyStream(r io.Reader) (Info, io.Reader, error) {
	head, err := io.ReadAll(io.LimitReader(r, HeadSize))
	if err != nil {
		return Info{}, nil, err
	}
	more, err := io.ReadAll(io.LimitReader(r, headerSize(head)-int64(len(head))))
	if err != nil {
		return Info{}, nil, err
	}
	head = append(head, more...)
	if len(head) < HeadSize { // the stream has ended, so its size is known
		if _, err := IdentifyBytes(head); err != nil {
			return Info{}, nil, err
		}
	}
	info, err := identifyHead(head)
	if err != nil {
		return Info{}, nil, err
	}
	body := io.MultiReader(bytes.NewReader(head[info.Offset:]), r)
	if info.Size >= 0 {
		body = &planReader{r: body, size: info.Size}
	}
	return info, body, nil
}

// identifyHead identifies a file by its start. It needs the first max(HeadSize, headerSize) bytes, or all there are.
func identifyHead(head []byte) (Info, error) {
	if len(head) == 0 {
		return Info{}, fmt.Errorf("%w: it is empty (0 bytes): download, export or build it again", ErrCorrupt)
	}
	if offset := metadataEnd(head); offset > 0 || hasPlanMagic(head) {
		return planInfo(head, offset)
	}
	if what := describeOther(head); what != "" {
		return Info{}, fmt.Errorf("%w: it is %s", ErrNotModel, what)
	}
	if startsLikeONNX(head) {
		return Info{Kind: ONNX, Size: -1}, nil
	}
	if len(bytes.TrimLeft(head, "\x00")) == 0 {
		return Info{}, fmt.Errorf("%w: it starts with nothing but zeros, as after an interrupted write: download or copy it again", ErrCorrupt)
	}
	return Info{}, fmt.Errorf("%w: it starts with the bytes % x: check the path; a model from another framework must be exported to ONNX", ErrNotModel, head[:min(len(head), 8)])
}

func readAt(r io.ReaderAt, offset, n int64) ([]byte, error) {
	b := make([]byte, max(n, 0))
	switch got, err := r.ReadAt(b, offset); {
	case got == len(b):
		return b, nil
	case errors.Is(err, io.EOF):
		return nil, fmt.Errorf("%w: it ends after %d bytes, before its stated size: is it still being written?", ErrCorrupt, offset+int64(got))
	default:
		return nil, err
	}
}

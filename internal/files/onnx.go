package files

import (
	"encoding/binary"
	"fmt"
	"io"
)

// ONNX has no magic number, so a model is known by its outermost protobuf fields.
const (
	wireVarint  = 0
	wireFixed64 = 1
	wireBytes   = 2
	wireFixed32 = 5

	fieldGraph = 7

	// maxFields bounds the reads. A model has about ten, and one for each
	// function and metadata entry.
	maxFields = 4096
)

var errOtherProtobuf = fmt.Errorf("%w: it has no ONNX graph; it may be a TensorFlow or Core ML model, which must be converted to ONNX first (tf2onnx does TensorFlow), or a tensor saved as .pb", ErrNotModel)

// modelWire returns the wire type of one of ModelProto's fields.
func modelWire(field uint64) (wire uint64, known bool) {
	switch field {
	case 1, 5:
		return wireVarint, true
	case 2, 3, 4, 6, 7, 8, 14, 20, 25, 26:
		return wireBytes, true
	}
	return 0, false
}

func startsLikeONNX(head []byte) bool {
	tag, _ := binary.Uvarint(head)
	wire, known := modelWire(tag >> 3)
	return known && wire == tag&7
}

// checkONNX steps over the outermost fields, which must fill the file exactly and
// include a graph.
func checkONNX(r io.ReaderAt, size int64) error {
	cut := fmt.Errorf("%w: it starts like an ONNX model but is cut short or damaged (it has %d bytes): download or export it again", ErrCorrupt, size)
	hasGraph := false
	for at, fields := int64(0), 0; at < size && fields < maxFields; fields++ {
		b, err := readAt(r, at, min(size-at, 2*binary.MaxVarintLen64))
		if err != nil {
			return err
		}
		tag, n := binary.Uvarint(b)
		if n <= 0 {
			return cut
		}
		field, wire := tag>>3, tag&7
		if want, known := modelWire(field); !hasGraph && (known && wire != want || field == 0) {
			return errOtherProtobuf
		}
		length, ok := valueSize(b[n:], wire)
		at += int64(n)
		if !ok || field == 0 || length > uint64(size-at) {
			return cut
		}
		at += int64(length)
		hasGraph = hasGraph || field == fieldGraph
	}
	switch {
	case hasGraph:
		return nil
	case size < 64: // only the fields before the graph
		return cut
	}
	return errOtherProtobuf
}

// valueSize returns the length of the field value that b starts with.
func valueSize(b []byte, wire uint64) (uint64, bool) {
	v, n := binary.Uvarint(b)
	switch wire {
	case wireVarint:
		return uint64(n), n > 0
	case wireBytes:
		return v + uint64(n), n > 0 && v < 1<<62
	case wireFixed32:
		return 4, true
	case wireFixed64:
		return 8, true
	}
	return 0, false
}

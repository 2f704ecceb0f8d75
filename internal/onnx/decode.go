package onnx

import (
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// aliasSize is the size from which a field is worth not copying.
const aliasSize = 4096

// maxMessageDepth allows for a graph, a node and an attribute at each level of
// nesting, and for the types and tensors of the innermost graph.
const maxMessageDepth = 3*MaxNesting + 10

var errDamaged = errors.New("the data is damaged or cut short: download or export it again")

// decode is proto.Unmarshal within this package's limits, except that large
// byte fields point into data.
func decode(data []byte, m proto.Message) error {
	budget := MaxMessages
	if err := measure(data, m.ProtoReflect().Descriptor(), 0, &budget); err != nil {
		return err
	}
	if err := decodeAliased(data, m.ProtoReflect()); err != nil {
		return errDamaged
	}
	return nil
}

// nextField splits off one field. payload is nil unless it is length-delimited.
func nextField(b []byte) (num protowire.Number, payload []byte, size int, err error) {
	num, typ, n := protowire.ConsumeTag(b)
	if n < 0 {
		return 0, nil, 0, errDamaged
	}
	if typ == protowire.BytesType {
		payload, size = protowire.ConsumeBytes(b[n:])
	} else {
		size = protowire.ConsumeFieldValue(num, typ, b[n:])
	}
	if size < 0 {
		return 0, nil, 0, errDamaged
	}
	return num, payload, n + size, nil
}

// measure applies the limits before anything is allocated: two bytes of file
// can stand for a message of two hundred.
func measure(b []byte, md protoreflect.MessageDescriptor, depth int, budget *int) error {
	if depth > maxMessageDepth {
		return fmt.Errorf("graphs or types are nested more than %d deep, which is the limit", MaxNesting)
	}
	*budget--
	fields := md.Fields()
	for len(b) > 0 && *budget >= 0 {
		num, payload, size, err := nextField(b)
		if err != nil {
			return err
		}
		b = b[size:]
		switch fd := fields.ByNumber(num); {
		case fd == nil:
		case fd.Message() != nil && payload != nil:
			if err := measure(payload, fd.Message(), depth+1, budget); err != nil {
				return err
			}
		case fd.IsList() && fd.Kind() == protoreflect.StringKind:
			*budget--
		case fd.IsList() && fd.Name() == "dims":
			*budget -= max(1, len(payload)) // packed, a dimension can be one byte
		}
	}
	if *budget < 0 {
		return fmt.Errorf("it has more than %d nodes, attributes and other parts, which is the limit", MaxMessages)
	}
	return nil
}

// decodeAliased handles large messages and byte strings itself, and hands the
// runs of fields between them to protobuf.
func decodeAliased(b []byte, m protoreflect.Message) error {
	merge := proto.UnmarshalOptions{Merge: true}
	done := 0
	for at := 0; len(b)-at >= aliasSize; {
		num, payload, size, err := nextField(b[at:])
		if err != nil {
			return err
		}
		at += size
		if len(payload) < aliasSize {
			continue
		}
		fd := m.Descriptor().Fields().ByNumber(num)
		if fd == nil || fd.Message() == nil && (fd.Kind() != protoreflect.BytesKind || fd.IsList()) {
			continue
		}
		if err := merge.Unmarshal(b[done:at-size], m.Interface()); err != nil {
			return err
		}
		done = at
		switch {
		case fd.Message() == nil:
			m.Set(fd, protoreflect.ValueOfBytes(slices.Clip(payload)))
		case fd.IsList():
			err = decodeAliased(payload, m.Mutable(fd).List().AppendMutable().Message())
		default:
			err = decodeAliased(payload, m.Mutable(fd).Message())
		}
		if err != nil {
			return err
		}
	}
	return merge.Unmarshal(b[done:], m.Interface())
}

// cloneInto is a deep copy that shares byte strings.
func cloneInto(dst, src protoreflect.Message) {
	if t, ok := src.Interface().(*TensorProto); ok && t.RawData == nil {
		proto.Merge(dst.Interface(), t) // much faster on long lists of numbers
		return
	}
	src.Range(func(fd protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		switch {
		case fd.IsList():
			from, to := v.List(), dst.Mutable(fd).List()
			for i := range from.Len() {
				if fd.Message() != nil {
					cloneInto(to.AppendMutable().Message(), from.Get(i).Message())
				} else {
					to.Append(from.Get(i))
				}
			}
		case fd.Message() != nil:
			cloneInto(dst.Mutable(fd).Message(), v.Message())
		default:
			dst.Set(fd, v)
		}
		return true
	})
	dst.SetUnknown(slices.Clone(src.GetUnknown()))
}

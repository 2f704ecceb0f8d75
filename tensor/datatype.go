package tensor

import (
	"fmt"
	"strconv"
	"strings"
)

// DataType is the type of a tensor's elements. The numbers are those of ONNX,
// so an ONNX type with no constant here, such as complex64, still prints by name.
type DataType uint8

// The element types. Those with no Go counterpart in [Element] travel as bytes.
const (
	TypeUndefined DataType = 0
	TypeFloat32   DataType = 1
	TypeUint8     DataType = 2
	TypeInt8      DataType = 3
	TypeUint16    DataType = 4
	TypeInt16     DataType = 5
	TypeInt32     DataType = 6
	TypeInt64     DataType = 7
	TypeString    DataType = 8 // each element is its length, as a uint32, and its bytes: see [OfStrings]
	TypeBool      DataType = 9 // one byte, 0 or 1
	TypeFloat16   DataType = 10
	TypeFloat64   DataType = 11
	TypeUint32    DataType = 12
	TypeUint64    DataType = 13
	TypeBFloat16  DataType = 16
	TypeFloat8    DataType = 17 // E4M3FN
	TypeInt4      DataType = 22 // two to a byte, the first in the low bits
	TypeFloat4    DataType = 23 // E2M1, packed like TypeInt4
	TypeE8M0      DataType = 24 // a power of two, used for block scales
)

var dataTypes = [...]struct {
	name string
	bits int
}{
	TypeUndefined: {"undefined", 0},
	TypeFloat32:   {"float32", 32},
	TypeUint8:     {"uint8", 8},
	TypeInt8:      {"int8", 8},
	TypeUint16:    {"uint16", 16},
	TypeInt16:     {"int16", 16},
	TypeInt32:     {"int32", 32},
	TypeInt64:     {"int64", 64},
	TypeString:    {"string", 0},
	TypeBool:      {"bool", 8},
	TypeFloat16:   {"float16", 16},
	TypeFloat64:   {"float64", 64},
	TypeUint32:    {"uint32", 32},
	TypeUint64:    {"uint64", 64},
	14:            {"complex64", 64},
	15:            {"complex128", 128},
	TypeBFloat16:  {"bfloat16", 16},
	TypeFloat8:    {"float8", 8},
	18:            {"float8e4m3fnuz", 8},
	19:            {"float8e5m2", 8},
	20:            {"float8e5m2fnuz", 8},
	21:            {"uint4", 4},
	TypeInt4:      {"int4", 4},
	TypeFloat4:    {"float4", 4},
	TypeE8M0:      {"e8m0", 8},
	25:            {"uint2", 2},
	26:            {"int2", 2},
}

// typeAliases are the spellings of ONNX, TensorRT and trtexec.
var typeAliases = map[string]DataType{
	"float": TypeFloat32, "fp32": TypeFloat32,
	"half": TypeFloat16, "fp16": TypeFloat16,
	"double": TypeFloat64, "fp64": TypeFloat64,
	"bf16": TypeBFloat16,
	"fp8":  TypeFloat8, "float8e4m3fn": TypeFloat8,
	"fp4": TypeFloat4, "float4e2m1": TypeFloat4,
	"float8e8m0": TypeE8M0,
}

// String returns the type's name, such as "float32".
func (d DataType) String() string {
	if int(d) < len(dataTypes) {
		return dataTypes[d].name
	}
	return "DataType(" + strconv.Itoa(int(d)) + ")"
}

// Bits returns the size of one element, or 0 if the type has no fixed size.
func (d DataType) Bits() int {
	if int(d) < len(dataTypes) {
		return dataTypes[d].bits
	}
	return 0
}

// MarshalText returns the same name as String.
func (d DataType) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText reads a name from String, in any case, or a usual short form
// such as "fp16", "half" or "bf16".
func (d *DataType) UnmarshalText(text []byte) error {
	name := strings.ToLower(strings.TrimSpace(string(text)))
	if dt, ok := typeAliases[name]; ok {
		*d = dt
		return nil
	}
	for i := range 256 {
		if strings.EqualFold(DataType(i).String(), name) {
			*d = DataType(i)
			return nil
		}
	}
	return fmt.Errorf("unknown data type %q: use a name such as float32, float16, int64 or bool", text)
}

// Element is the set of Go types that a tensor can be viewed as.
type Element interface {
	float32 | float64 | Float16 | BFloat16 |
		int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64 | bool
}

// TypeOf returns the DataType of T.
func TypeOf[T Element]() DataType {
	switch any((*T)(nil)).(type) {
	case *float32:
		return TypeFloat32
	case *float64:
		return TypeFloat64
	case *Float16:
		return TypeFloat16
	case *BFloat16:
		return TypeBFloat16
	case *int8:
		return TypeInt8
	case *int16:
		return TypeInt16
	case *int32:
		return TypeInt32
	case *int64:
		return TypeInt64
	case *uint8:
		return TypeUint8
	case *uint16:
		return TypeUint16
	case *uint32:
		return TypeUint32
	case *uint64:
		return TypeUint64
	default:
		return TypeBool
	}
}

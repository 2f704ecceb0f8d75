package build

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"reflect"

	"github.com/puretrt/puretrt/internal/native"
)

// Messages have an encoding of their own, because a build must get exactly the values that it
// would in the parent. JSON changes names and paths that are not UTF-8; gob drops a pointer to
// zero, and makes a scalar's empty shape the nil of an unknown rank; and both copy a model's bytes.
//
// Both ends are one program, so no type is described. Functions are left out.

// encode writes v. A write error stays in w, for Flush to return.
func encode(w *bufio.Writer, v reflect.Value) {
	switch kind := v.Kind(); {
	case kind == reflect.Func:
	case kind == reflect.Bool:
		writeBool(w, v.Bool())
	case v.CanInt():
		writeWord(w, uint64(v.Int()))
	case v.CanUint():
		writeWord(w, v.Uint())
	case v.CanFloat():
		writeWord(w, math.Float64bits(v.Float()))
	case kind == reflect.String:
		writeWord(w, uint64(v.Len()))
		_, _ = w.WriteString(v.String())
	case kind == reflect.Struct:
		for i := range v.NumField() {
			encode(w, v.Field(i))
		}
	case v.IsNil():
		writeBool(w, false)
	default:
		writeBool(w, true)
		encodeContent(w, v)
	}
}

// encodeContent writes a pointer, map or slice that is not nil.
func encodeContent(w *bufio.Writer, v reflect.Value) {
	switch kind := v.Kind(); {
	case kind == reflect.Pointer:
		encode(w, v.Elem())
	case kind == reflect.Map:
		writeWord(w, uint64(v.Len()))
		for key, value := range v.Seq2() {
			encode(w, key)
			encode(w, value)
		}
	case v.Type() == reflect.TypeFor[[]byte]():
		writeWord(w, uint64(v.Len()))
		_, _ = w.Write(v.Bytes())
	default:
		writeWord(w, uint64(v.Len()))
		for i := range v.Len() {
			encode(w, v.Index(i))
		}
	}
}

func writeWord(w *bufio.Writer, n uint64) {
	_, _ = w.Write(binary.AppendUvarint(w.AvailableBuffer(), n))
}

func writeBool(w *bufio.Writer, set bool) { writeWord(w, uint64(native.Bool(set))) }

// decoder reads what encode wrote. It keeps its first error, and then reads only zeros.
type decoder struct {
	r   *bufio.Reader
	err error
}

func (d *decoder) word() (n uint64) {
	if d.err == nil {
		n, d.err = binary.ReadUvarint(d.r)
		if d.err != nil {
			return 0
		}
	}
	return n
}

func (d *decoder) bytes(n uint64) []byte {
	// No plan comes near this, and a larger size would end the process in make.
	if n > 1<<38 {
		d.err = fmt.Errorf("a message claims to have %d bytes", n)
	}
	if d.err != nil {
		return nil
	}
	data := make([]byte, n)
	_, d.err = io.ReadFull(d.r, data)
	return data
}

// decode fills v, which must be zero.
func (d *decoder) decode(v reflect.Value) {
	next := func(t reflect.Type) reflect.Value {
		element := reflect.New(t).Elem()
		d.decode(element)
		return element
	}
	switch kind, t := v.Kind(), v.Type(); {
	case kind == reflect.Func:
	case kind == reflect.Bool:
		v.SetBool(d.word() != 0)
	case v.CanInt():
		v.SetInt(int64(d.word()))
	case v.CanUint():
		v.SetUint(d.word())
	case v.CanFloat():
		v.SetFloat(math.Float64frombits(d.word()))
	case kind == reflect.String:
		v.SetString(string(d.bytes(d.word())))
	case kind == reflect.Struct:
		for i := range v.NumField() {
			d.decode(v.Field(i))
		}
	case d.word() == 0: // nil
	case kind == reflect.Pointer:
		v.Set(next(t.Elem()).Addr())
	case kind == reflect.Map:
		v.Set(reflect.MakeMap(t))
		for n := d.word(); n > 0 && d.err == nil; n-- {
			v.SetMapIndex(next(t.Key()), next(t.Elem()))
		}
	case t == reflect.TypeFor[[]byte]():
		v.SetBytes(d.bytes(d.word()))
	default:
		v.Set(reflect.MakeSlice(t, 0, 0))
		for n := d.word(); n > 0 && d.err == nil; n-- {
			v.Set(reflect.Append(v, next(t.Elem())))
		}
	}
}

func send[T any](w *bufio.Writer, message *T) error {
	encode(w, reflect.ValueOf(message).Elem())
	return w.Flush()
}

func receive[T any](d *decoder) (*T, error) {
	message := new(T)
	d.decode(reflect.ValueOf(message).Elem())
	return message, d.err
}

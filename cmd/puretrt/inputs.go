package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/puretrt/puretrt/cmd/puretrt/internal/measure"
	"github.com/puretrt/puretrt/internal/compile/profile/shapespec"
	"github.com/puretrt/puretrt/internal/files"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tensor/npy"
)

// inputFlags are the flags that give a model its inputs.
type inputFlags struct {
	constants []string // the model's inputs that are built in, once it is open
	specs     []string
	shapes    map[string]tensor.Shape // of raw files
	pictures  *pictureFlags           // nil for a command that takes no pictures
}

func (f *inputFlags) register(cmd *cobra.Command) {
	f.shapes = map[string]tensor.Shape{}
	cmd.Flags().StringArrayVarP(&f.specs, "input", "i", nil, "an input as `NAME=FILE`, or a FILE or folder that needs no name (repeatable)")
	cmd.Flags().Func("input-shapes", "the `shapes` of raw files, as in ids:1x128,mask:1x128", func(text string) error {
		entries, err := shapespec.Parse(text)
		for _, e := range entries {
			f.shapes[e.Name] = e.Dims
		}
		return err
	})
}

// check reports a missing file, before a long build.
func (f *inputFlags) check() error {
	for _, spec := range f.specs {
		if pathsIn(spec) == nil {
			_, err := os.Stat(spec[strings.LastIndexByte(spec, '=')+1:])
			return fmt.Errorf("--input %q: %w", spec, err)
		}
	}
	return nil
}

// pathsIn returns the files that [NAME=]FILE can mean, the longest path first. Either part may hold an equals sign.
func pathsIn(spec string) (paths []string) {
	for i := range spec {
		if (i == 0 || spec[i-1] == '=') && exists(spec[i:]) {
			paths = append(paths, spec[i:])
		}
	}
	return paths
}

// files lists the files that the flags may read, for a model with these inputs. Nil means that those are not known yet.
func (f *inputFlags) files(inputs []tensor.Info) []string {
	var paths []string
	for _, spec := range f.specs {
		paths = append(paths, pathsIn(spec)...)
	}
	return tensorFiles(paths, inputs)
}

// tensorFiles replaces each folder among paths by the files that [inputReader.readFolder] reads in it.
// If inputs is nil, that may be any .npy or .pb file.
func tensorFiles(paths []string, inputs []tensor.Info) (found []string) {
	read := map[string]bool{}
	for i, input := range inputs {
		read[namedFile(input)], read[numberedFile(i)] = true, true
	}
	for _, path := range paths {
		if !isDir(path) {
			found = append(found, path)
			continue
		}
		entries, _ := os.ReadDir(path)
		for _, e := range entries {
			if ext := filepath.Ext(e.Name()); read[e.Name()] || inputs == nil && (ext == ".npy" || ext == ".pb") {
				found = append(found, filepath.Join(path, e.Name()))
			}
		}
	}
	return found
}

// namedFile and numberedFile are the two names that an input's file can have in a folder.
func namedFile(input tensor.Info) string { return fileStem(input.Name) + ".npy" }
func numberedFile(index int) string      { return fmt.Sprintf("input_%d.pb", index) }

// read returns the tensors that the flags name, for a model with these inputs. Some may be missing.
func (f *inputFlags) read(inputs []tensor.Info) (tensor.Map, error) {
	r := inputReader{*f, inputs, tensor.Map{}}
	for name := range f.shapes {
		if r.find(name) == nil {
			return nil, fmt.Errorf("--input-shapes: %w", r.unknown(name))
		}
	}
	for _, spec := range f.specs {
		if err := r.readSpec(spec); err != nil {
			return nil, fmt.Errorf("--input %q: %w", spec, err)
		}
	}
	return r.tensors, nil
}

// inputReader collects one set of a model's inputs from files.
type inputReader struct {
	inputFlags
	inputs  program.Signature
	tensors tensor.Map
}

// readSpec reads NAME=FILE or a lone FILE. Where it can be taken apart in several ways, the model's names decide.
func (r *inputReader) readSpec(spec string) error {
	paths := pathsIn(spec)
	for _, path := range slices.Backward(paths) {
		if input := r.find(strings.TrimSuffix(spec, "="+path)); input != nil && path != spec {
			return r.readFile(input, nil, path)
		}
	}
	if paths != nil && paths[0] != spec {
		return r.unknown(strings.TrimSuffix(spec, "="+paths[0]))
	}
	return r.readUnnamed(spec)
}

// readUnnamed adds a file or a folder as the inputs that it names itself.
func (r *inputReader) readUnnamed(path string) error {
	if isDir(path) {
		return r.readFolder(path)
	}
	return r.readFile(nil, nil, path)
}

// readFile adds a file as input or, if that is nil, as the one that it names. ifUnnamed, which may be nil, is the input of a file that holds no name.
func (r *inputReader) readFile(input, ifUnnamed *tensor.Info, path string) error {
	picture := false
	data, err := files.ReadChecked(path, maxTensorFile, func(head []byte) error {
		picture = r.pictures != nil && isPicture(path, head)
		if picture {
			return nil
		}
		return checkTensorFile(path, head)
	})
	if err != nil {
		return err
	}
	var t tensor.Tensor
	var name string
	raw := false
	switch format := tensorFormat(path, data); {
	case picture:
	case format == ".npz":
		return r.addArchive(input, data)
	case format == ".npy":
		t, err = npy.Read(bytes.NewReader(data))
	case format == ".pb":
		name, t, err = session.ParseTensorProto(data)
	default:
		raw = true
	}
	if err == nil && input == nil {
		input, err = r.choose(name, ifUnnamed)
	}
	if err != nil {
		return err
	}
	if raw {
		t, err = rawTensor(*input, r.shapes[input.Name], data)
	} else if picture {
		t, err = r.pictures.prepare(*input, r.shapes[input.Name], data)
	}
	if err != nil {
		return err
	}
	return r.add(*input, t)
}

// tensorFormat returns the extension that a file is read by. Its first bytes count
// too, so that a renamed array's header is never taken for raw data.
func tensorFormat(path string, head []byte) string {
	ext := strings.ToLower(filepath.Ext(path))
	switch {
	case ext == ".npz", bytes.HasPrefix(head, []byte("PK\x03\x04")):
		return ".npz"
	case bytes.HasPrefix(head, []byte("\x93NUMPY")):
		return ".npy"
	}
	return ext
}

const maxTensorFile = 16 << 30

// checkTensorFile refuses images, text and the like, which would pass for raw data.
func checkTensorFile(path string, head []byte) error {
	switch ext := tensorFormat(path, head); {
	case ext == ".npy", ext == ".npz":
		return nil
	case ext == ".pb" && len(head) == 0:
		return errors.New("it is empty: save or copy it again")
	case ext == ".pb":
		return files.CheckFetched(head)
	case slices.Contains([]string{".csv", ".jpeg", ".jpg", ".json", ".mp3", ".onnx", ".pgm", ".png", ".ppm", ".pt", ".safetensors", ".tif", ".tiff", ".tsv", ".txt", ".wav"}, ext):
		return fmt.Errorf("a %s file is not read as a tensor: save the array with numpy.save, or name raw data .bin", ext)
	}
	// Numbers in text are no raw data in any encoding, such as the UTF-16 that PowerShell's > writes.
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), head)
	return cmp.Or(files.CheckRaw(path, head), files.CheckRaw(path, text), err)
}

// choose returns the input for a tensor that the command line does not name. ownName is the name in its file, if any.
func (r *inputReader) choose(ownName string, ifUnnamed *tensor.Info) (*tensor.Info, error) {
	switch input := r.find(ownName); {
	case ownName == "" && ifUnnamed != nil:
		return ifUnnamed, nil
	case input != nil:
		return input, nil
	case len(r.inputs) == 1:
		return &r.inputs[0], nil
	case ownName != "":
		return nil, r.unknown(ownName)
	}
	return nil, fmt.Errorf("the file does not say which input it is, so it needs a name: %s", r.names())
}

// addArchive adds the arrays of a .npz file: the one for input or, if that is nil, all of them.
func (r *inputReader) addArchive(input *tensor.Info, data []byte) error {
	arrays, err := npy.ReadNPZ(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return err
	}
	names := slices.Sorted(maps.Keys(arrays))
	if input == nil && len(names) == 1 {
		input, err = r.choose(names[0], nil)
		if err != nil {
			return err
		}
	}
	if input != nil {
		if t, ok := arrays[input.Name]; ok {
			return r.add(*input, t)
		} else if len(names) == 1 {
			return r.add(*input, arrays[names[0]])
		}
		return fmt.Errorf("the archive has no array %q: it has %q", input.Name, names)
	}
	for _, name := range names {
		input := r.find(name)
		if input == nil {
			return r.unknown(name)
		}
		if err := r.add(*input, arrays[name]); err != nil {
			return err
		}
	}
	return nil
}

// readFolder reads one of ONNX's test_data_set folders, or a NAME.npy for each input, as run writes them.
// The name in an input_N.pb says which input it is, and N only if there is no name.
func (r *inputReader) readFolder(dir string) error {
	before := len(r.tensors)
	for i, input := range r.inputs {
		if path := filepath.Join(dir, namedFile(input)); exists(path) {
			if err := r.readFile(&input, nil, path); err != nil {
				return fmt.Errorf("%s: %w", path, err)
			}
		}
		if path := filepath.Join(dir, numberedFile(i)); exists(path) {
			if err := r.readFile(nil, &input, path); err != nil {
				return fmt.Errorf("%s: %w", path, err)
			}
		}
	}
	if len(r.tensors) == before {
		return fmt.Errorf("the folder has no input_0.pb, and no NAME.npy for an input: %s", r.names())
	}
	return nil
}

// add records an input's tensor, after checking its type.
func (r *inputReader) add(input tensor.Info, t tensor.Tensor) (err error) {
	if _, ok := r.tensors[input.Name]; ok {
		return fmt.Errorf("input %q is given twice", input.Name)
	}
	if shape, ok := r.shapes[input.Name]; ok && !shape.Equal(t.Shape()) {
		return fmt.Errorf("the file has the shape %v, but --input-shapes says %v", t.Shape(), shape)
	}
	// NumPy has no bfloat16.
	if input.DataType == tensor.TypeBFloat16 && t.DataType() == tensor.TypeFloat32 {
		t, err = measure.As(tensor.TypeBFloat16, t)
	}
	// The session decides whether int64 may stand for int32.
	if have := t.DataType(); have != input.DataType && (have != tensor.TypeInt64 || input.DataType != tensor.TypeInt32) {
		return fmt.Errorf("input %q takes %s, and the file holds %s: convert the array with astype before saving it", input.Name, input.DataType, have)
	}
	r.tensors[input.Name] = t
	return err
}

func (r *inputReader) find(name string) *tensor.Info {
	if i := r.inputs.Index(name); i >= 0 {
		return &r.inputs[i]
	}
	return nil
}

func (r *inputReader) unknown(name string) error {
	if slices.Contains(r.constants, name) {
		return fmt.Errorf("%q has an initializer, and was built in as a constant: leave it out, or export the model without that", name)
	}
	return fmt.Errorf("there is no input %q: %s", name, r.names())
}

func (r *inputReader) names() string { return "the model has " + cmp.Or(listInputs(r.inputs), "none") }

func listInputs(inputs []tensor.Info) string {
	var list []string
	for _, in := range inputs {
		list = append(list, fmt.Sprintf("%q (%s)", in.Name, describeTensor(in)))
	}
	return strings.Join(list, ", ")
}

// rawTensor gives data the input's type, and the shape given or else the model's.
// The size of the data gives one dynamic dimension.
func rawTensor(input tensor.Info, shape tensor.Shape, data []byte) (tensor.Tensor, error) {
	if shape == nil {
		shape = slices.Clone(input.Shape)
		if axis := slices.Index(shape, -1); axis >= 0 {
			shape[axis] = 1
			if bits := shape.Len() * int64(input.DataType.Bits()); bits > 0 {
				shape[axis] = int64(len(data)) * 8 / bits
			} else {
				shape = nil
			}
		}
	}
	if shape == nil {
		return tensor.Tensor{}, fmt.Errorf("raw data has no shape, and input %q is %s: add --input-shapes NAME:DxD", input.Name, describeTensor(input))
	}
	t := tensor.FromBytes(input.DataType, data, shape...)
	if err := t.Validate(); err != nil {
		return t, errors.Join(fmt.Errorf("%d bytes of raw data do not fit input %q, which is %s", len(data), input.Name, describeTensor(input)), err)
	}
	return t, nil
}

func describeTensor(info tensor.Info) string {
	if info.Shape == nil {
		return info.DataType.String() + " of any rank"
	}
	return info.DataType.String() + info.Shape.String()
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// requireInputs names every input that tensors lacks.
func requireInputs(inputs []tensor.Info, tensors tensor.Map) error {
	given := func(in tensor.Info) bool { _, ok := tensors[in.Name]; return ok }
	if missing := slices.DeleteFunc(slices.Clone(inputs), given); len(missing) > 0 {
		return fmt.Errorf("no file gives the input %s", listInputs(missing))
	}
	return nil
}

func isDir(path string) bool {
	stat, err := os.Stat(path)
	return err == nil && stat.IsDir()
}

package trt

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/loader"
)

// Library is a loaded TensorRT. It stays loaded until the process ends, and
// several lines can be open at once.
type Library struct {
	owned
	native *native.Library
}

// Options say which library [Open] is to pick.
type Options struct {
	// Line is the only line to accept. If empty, PURETRT_LINE is used; if that is empty too, any line will do.
	Line abi.Line
	// Build accepts only a library that can build plans.
	Build bool
	// Plan is a plan to be run: the line that built it comes first. Its first 28 bytes
	// will do, together with all of any Ultralytics metadata before them.
	Plan []byte
	// PlanFile is like Plan for a file, and takes its place.
	PlanFile string
	// Device is the GPU to be used: libraries that support it come first.
	Device cuda.Device
}

// Open loads the best library that the loader finds. opts may be nil.
//
// Libraries in PURETRT_LIB_PATH come before others, newer lines before older ones,
// and within a line full comes before lean before dispatch. Open needs no GPU. If no
// library will do, the error matches [loader.ErrNotFound] and lists every place tried.
func Open(opts *Options) (*Library, error) {
	o := *cmp.Or(opts, &Options{})
	wanted := "TensorRT"
	if name := cmp.Or(string(o.Line), os.Getenv("PURETRT_LINE")); name != "" {
		line, err := abi.ParseLine(name)
		if err != nil {
			return nil, fmt.Errorf("PURETRT_LINE or Options.Line: %w", err)
		}
		o.Line, wanted = line, "TensorRT line "+string(line)
	}
	if o.Build {
		wanted += " with a builder"
	}
	if err := native.Available(); err != nil {
		return nil, err
	}

	search := loader.Find(loader.TensorRT)
	gpu, noGPU := o.Device.Properties()
	var second *Library
	var causes []error
	for _, file := range o.rank(search.Found) {
		lib, err := o.try(file)
		switch {
		case err != nil:
			causes = append(causes, err)
		case lib.Version().Line == abi.LineRTX && o.planLine() == string(abi.LineRTX):
			// No other line could run the plan, whatever the GPU.
			return lib, nil
		case noGPU == nil && lib.Version().SupportsGPU(gpu.Major, gpu.Minor),
			noGPU != nil && (!o.Build || lib.Has(abi.FeatureBuildWithoutGPU)):
			return lib, nil
		case second == nil:
			second = lib
		}
	}
	if second != nil {
		// Using it gives an error about the GPU, which says more than "not found".
		return second, nil
	}
	return nil, search.Err(wanted, causes...)
}

// rank returns the files of the wanted line, best first.
func (o *Options) rank(files []loader.File) []loader.File {
	lines := []string{"11", "10", "rtx", "8"}
	built := o.planLine()
	if built == "8" {
		// Only the next line runs a version-compatible plan.
		lines = []string{"10", "11", "rtx"}
	}
	key := func(f loader.File) []int {
		line := slices.Index(lines, f.Line)
		if line < 0 {
			line = len(lines)
		}
		return []int{
			unless(f.Line == built), unless(f.Source == loader.SourceLibPath), unless(f.Source == loader.SourceJetPack),
			unless(f.Source == loader.SourceBundle), line,
			slices.Index([]loader.Flavor{loader.Full, loader.Lean, loader.Dispatch}, f.Flavor),
		}
	}
	files = slices.DeleteFunc(slices.Clone(files), func(f loader.File) bool { return o.Line != "" && f.Line != string(o.Line) })
	slices.SortStableFunc(files, func(a, b loader.File) int { return slices.Compare(key(a), key(b)) })
	return files
}

// unless sorts what meets a condition first.
func unless(condition bool) int { return 1 - int(native.Bool(condition)) }

func (o *Options) try(file loader.File) (*Library, error) {
	if o.Build && file.Flavor != loader.Full {
		return nil, fmt.Errorf("%s is a %s runtime, which runs plans and cannot build them: %w", file.Path, file.Flavor, errors.ErrUnsupported)
	}
	lib, err := OpenFile(file)
	if err == nil && o.Build {
		err = file.PrepareBuilder()
	}
	return lib, err
}

// OpenFile loads one particular library, such as one of those that [loader.Find] lists.
func OpenFile(file loader.File) (*Library, error) {
	l, err := native.OpenLibrary(file)
	if err != nil {
		return nil, err
	}
	return &Library{owned: native.OwnScope(l.Scope), native: l}, nil
}

// Version returns the library's line and release.
func (l *Library) Version() abi.Version { return l.native.Version }

// File returns where the library is, and its flavor.
func (l *Library) File() loader.File { return l.native.File }

// Has reports whether the release has a feature.
func (l *Library) Has(f abi.Feature) bool { return l.native.Table.Has(f) }

// Require returns nil if the release has the feature, and otherwise an [*UnsupportedError].
func (l *Library) Require(f abi.Feature) error { return l.native.Require(f) }

// String gives the release, flavor and path.
func (l *Library) String() string {
	return fmt.Sprintf("%s (%s, %s)", native.Describe(l.Version()), l.File().Flavor, l.File().Path)
}

// Features lists what [Library.Has] is true for.
func (l *Library) Features() []abi.Feature { return l.native.Table.Features() }

// Note is empty unless the release is newer than those that puretrt was tested
// with, in which case it says which release it is treated as.
func (l *Library) Note() string { return l.native.Table.Note() }

package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/trt"
)

// diagnosis is the output of doctor. Its first fields are those of the chosen library.
type diagnosis struct {
	Line     abi.Line      `json:"line,omitempty"`
	Version  string        `json:"version,omitempty"`
	Flavor   loader.Flavor `json:"flavor,omitempty"`
	Path     string        `json:"path,omitempty"`
	Note     string        `json:"note,omitempty"`
	Features []abi.Feature `json:"features,omitempty"`
	Error    string        `json:"error,omitempty"`

	Builder     string    `json:"builder,omitempty"` // the path of the library that builds
	TensorRT    component `json:"tensorrt"`
	CUDA        component `json:"cuda"`
	GPUs        []gpu     `json:"gpus"`
	ONNXRuntime component `json:"onnxruntime"`
	Provider    provider  `json:"onnxruntime_gpu"`
	NVJPEG      component `json:"nvjpeg"`
	CacheDir    string    `json:"cache_dir,omitempty"`
	Puretrt     string    `json:"puretrt"`
}

// component is the result of the search for one product.
type component struct {
	Version string         `json:"version,omitempty"`
	Driver  string         `json:"driver,omitempty"`
	Path    string         `json:"path,omitempty"`
	Error   string         `json:"error,omitempty"`
	Found   []foundLibrary `json:"found"`
	Tried   []string       `json:"tried"`
}

// provider is the result of loading ONNX Runtime's CUDA provider.
type provider struct {
	Version string `json:"version,omitempty"`
	Error   string `json:"error,omitempty"`
}

type foundLibrary struct {
	Path        string        `json:"path"`
	Source      string        `json:"source"`
	Line        string        `json:"line,omitempty"`
	Flavor      loader.Flavor `json:"flavor,omitempty"`
	Version     string        `json:"version,omitempty"`
	Note        string        `json:"note,omitempty"`
	Error       string        `json:"error,omitempty"`
	CannotBuild string        `json:"cannot_build,omitempty"`
	CannotRun   string        `json:"cannot_run,omitempty"`
}

type gpu struct {
	Device cuda.Device `json:"device"`
	cuda.Properties
	Error string `json:"error,omitempty"`
}

func newDoctor() *cobra.Command {
	var asJSON, verbose bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Show the libraries and GPUs that puretrt finds",
		Long: `Show the TensorRT that puretrt would use, every library found and why one is of no use,
the CUDA runtime, the GPUs, and ONNX Runtime with its CUDA provider.

The exit status is 1 if no TensorRT loads. Having no GPU is not a failure.`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			d, openErr := diagnose()
			return errors.Join(printResult(d.page(verbose), asJSON, d), openErr)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVarP(&verbose, "verbose", "v", false, "list every place tried")
	return cmd
}

// diagnose looks for every library and GPU. The error says why no TensorRT was chosen.
func diagnose() (*diagnosis, error) {
	d := &diagnosis{Puretrt: version(), GPUs: []gpu{}}
	d.CacheDir, _ = loader.CacheDir()
	lib, openErr := trt.Open(nil)
	d.Error = errorText(openErr)
	if openErr == nil {
		d.Line, d.Version, d.Note = lib.Version().Line, lib.Version().String(), lib.Note()
		d.Flavor, d.Path, d.Features = lib.File().Flavor, lib.File().Path, lib.Features()
	}
	if builder, err := trt.Open(&trt.Options{Build: true}); err == nil {
		d.Builder = builder.File().Path
	}

	d.CUDA = search(loader.CUDARuntime, checkLoads)
	runtime, err := cuda.Installed()
	d.CUDA.Version, d.CUDA.Driver, d.CUDA.Path, d.CUDA.Error = runtime.Version, runtime.Driver, runtime.Path, shortError(err)
	devices, _ := cuda.Devices()
	for _, device := range devices {
		properties, err := device.Properties()
		d.GPUs = append(d.GPUs, gpu{device, properties, errorText(err)})
	}

	d.TensorRT = search(loader.TensorRT, d.checkTensorRT)
	d.NVJPEG = search(loader.NVJPEG, checkLoads)
	d.ONNXRuntime = search(loader.ONNXRuntime, checkLoads)
	d.ONNXRuntime.Version, err = session.FallbackVersion()
	d.ONNXRuntime.Error = shortError(err)
	d.Provider.Version, err = session.FallbackGPUVersion()
	d.Provider.Error = shortError(err)
	return d, openErr
}

func search(c loader.Component, check func(loader.File, *foundLibrary)) component {
	s := loader.Find(c)
	result := component{Found: []foundLibrary{}, Tried: append([]string{}, s.Tried...)}
	for _, file := range s.Found {
		found := foundLibrary{Path: file.Path, Source: file.Source.String()}
		check(file, &found)
		result.Found = append(result.Found, found)
	}
	return result
}

func checkLoads(file loader.File, found *foundLibrary) {
	_, err := file.Open()
	found.Error = shortError(err)
}

func (d *diagnosis) checkTensorRT(file loader.File, found *foundLibrary) {
	found.Line, found.Flavor = file.Line, file.Flavor
	lib, err := trt.OpenFile(file)
	if err != nil {
		found.Error = shortError(err)
		return
	}
	found.Version, found.Note = lib.Version().String(), lib.Note()
	if file.Flavor != loader.Full {
		found.CannotBuild = "it only runs version-compatible plans"
	} else if _, err := file.OpenParser(); err != nil {
		found.CannotBuild = shortError(err)
	} else if err := file.PrepareBuilder(); err != nil {
		found.CannotBuild = shortError(err)
	} else if len(d.GPUs) == 0 && !lib.Has(abi.FeatureBuildWithoutGPU) {
		found.CannotBuild = "there is no GPU"
	}
	found.CannotRun = "there is no GPU"
	for _, g := range d.GPUs {
		if lib.Version().SupportsGPU(g.Major, g.Minor) {
			found.CannotRun = ""
			break
		}
		found.CannotRun = fmt.Sprintf("it is not known to support compute capability %d.%d", g.Major, g.Minor)
	}
}

// shortError gives an error without its list of places tried, for reports that have that list once.
func shortError(err error) string {
	var missing *loader.NotFoundError
	if !errors.As(err, &missing) {
		return errorText(err)
	}
	text := missing.What + " not found: " + missing.Cure
	for _, cause := range missing.Causes {
		text += " (" + shortError(cause) + ")"
	}
	return text
}

func (d *diagnosis) page(verbose bool) *page {
	var p page
	p.row("puretrt", d.Puretrt)
	p.row("Cache folder", cmp.Or(d.CacheDir, "none: set PURETRT_CACHE_DIR"))
	if d.Error != "" {
		p.row("TensorRT", "none")
	} else {
		p.row("TensorRT", fmt.Sprintf("%s (line %s, %s), %s", d.Version, d.Line, d.Flavor, d.Path))
	}
	if d.Builder != d.Path {
		p.row("Builder", cmp.Or(d.Builder, "none"))
	}
	if d.Note != "" {
		p.row("Note", d.Note)
	}
	if d.CUDA.Error != "" {
		p.row("GPU", "none: "+d.CUDA.Error)
	} else {
		p.row("CUDA", fmt.Sprintf("%s (the driver supports %s), %s", d.CUDA.Version, d.CUDA.Driver, d.CUDA.Path))
	}
	for _, g := range d.GPUs {
		p.row(fmt.Sprint("GPU ", g.Device), cmp.Or(g.Error, fmt.Sprintf("%s, compute capability %d.%d, %s", g.Name, g.Major, g.Minor, formatSize(g.Memory))))
	}
	p.row("ONNX Runtime", cmp.Or(d.ONNXRuntime.Version, "none: "+d.ONNXRuntime.Error))
	p.row("CUDA provider", cmp.Or(d.Provider.Version, "none, so no --fallback-gpu: "+d.Provider.Error))

	if len(d.Features) > 0 {
		p.heading("Features")
		for _, feature := range d.Features {
			p.linef("  %s", feature)
		}
	}
	d.TensorRT.list(&p, loader.TensorRT, verbose)
	d.CUDA.list(&p, loader.CUDARuntime, verbose)
	d.NVJPEG.list(&p, loader.NVJPEG, verbose)
	d.ONNXRuntime.list(&p, loader.ONNXRuntime, verbose)
	if !verbose {
		p.heading("--verbose lists every place tried.")
	}
	return &p
}

func (c component) list(p *page, which loader.Component, verbose bool) {
	p.heading(fmt.Sprintf("%s: %d found in %s", which, len(c.Found), count(len(c.Tried), "place", "places")))
	for _, f := range c.Found {
		if f.Version != "" {
			p.linef("  %s (%s, %s; %s)", f.Path, f.Version, f.Flavor, f.Source)
		} else {
			p.linef("  %s (%s)", f.Path, f.Source)
		}
		for _, remark := range [][2]string{{"unusable", f.Error}, {"note", f.Note}, {"cannot build", f.CannotBuild}, {"cannot run", f.CannotRun}} {
			if remark[1] != "" {
				p.paragraph("    ", remark[0]+": "+remark[1])
			}
		}
	}
	if verbose {
		for _, dir := range c.Tried {
			p.linef("  tried %s", dir)
		}
	}
}

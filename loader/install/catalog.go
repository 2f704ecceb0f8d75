package install

import (
	"errors"
	"slices"
	"strconv"

	"github.com/puretrt/puretrt/loader"
)

// ErrBadName means that a name or version is not one that can be installed.
var ErrBadName = errors.New("cannot install")

// Item is something that can be installed.
type Item struct {
	Name    string
	Summary string
}

// An entry says how to get an item. In distributions and their versions, {cu} stands for the CUDA major version, and {cu-1} for one less.
type entry struct {
	Item
	dist    string
	library string // the start of the name of a file that has to arrive
	dll     string // the same on Windows; empty if there are no wheels for it
	from    string // the oldest version that works
	below   string // the first version that does not, or has not been tested

	open    bool     // PURETRT_ALLOW_UNTESTED lifts the upper bound
	nvidia  bool     // the wheels are only on NVIDIA's own index
	python  string   // the Python version to ask for, if the wheel depends on one
	lean    string   // the distribution of the lean runtime, which version-compatible builds embed
	needs   []string // further distributions, each with an optional ==VERSION
	first13 string   // the first version for CUDA 13, if one distribution has those for 12 too
	anyCUDA bool     // the same wheel serves every CUDA version
}

const nvidiaIndex = "https://pypi.nvidia.com"

// The bounds follow the version policy of package abi.
var catalog = []entry{
	{
		Item: Item{"rtx", "TensorRT for RTX: GeForce and RTX cards; builds plans without a GPU"},
		dist: "tensorrt-rtx-cu{cu}-libs", library: "libtensorrt_rtx.so.1", dll: "tensorrt_rtx_1", from: "1.3", below: "1.8", open: true,
	},
	{
		Item: Item{"8", "TensorRT 8.6.0, with the cuBLAS 12 and cuDNN 8 that it links"},
		dist: "tensorrt", library: "libnvinfer.so.8", from: "8.6.0", below: "8.6.1", python: "3.10", anyCUDA: true,
		lean: "tensorrt-lean", needs: []string{"nvidia-cublas-cu12", "nvidia-cudnn-cu12==8.9"},
	},
	fullEntry(10), runtimeEntry(10, "lean"), runtimeEntry(10, "dispatch"),
	fullEntry(11), runtimeEntry(11, "lean"), runtimeEntry(11, "dispatch"),
	{
		Item: Item{"cuda", "the CUDA runtime, which running a plan needs"},
		dist: "nvidia-cuda-runtime-cu{cu}", library: "libcudart.so.", dll: "cudart64_", from: "11", below: "14",
	},
	{
		Item: Item{"nvjpeg", "nvJPEG, with which package vision decodes JPEGs on the GPU"},
		dist: "nvidia-nvjpeg-cu{cu}", library: "libnvjpeg.so.", dll: "nvjpeg64_", from: "11", below: "14",
	},
	{
		Item: Item{"onnxruntime", "ONNX Runtime for the CPU, which the fallback uses"},
		dist: "onnxruntime", library: "libonnxruntime.so", dll: "onnxruntime.dll", from: "1.21", below: "2", anyCUDA: true,
	},
	{
		Item: Item{"onnxruntime-gpu", "ONNX Runtime with its CUDA provider, cuBLAS and cuDNN 9, for the fallback on the GPU (2.3 GB)"},
		dist: "onnxruntime-gpu", library: "libonnxruntime_providers_cuda.so", dll: "onnxruntime_providers_cuda.dll", from: "1.24", first13: "1.27", below: "2",
		needs: []string{
			"nvidia-cuda-runtime-cu{cu}=={cu}", "nvidia-cublas-cu{cu}=={cu}", "nvidia-cudnn-cu{cu}==9", "nvidia-curand-cu{cu}==10",
			"nvidia-cuda-nvrtc-cu{cu}=={cu}", "nvidia-cufft-cu{cu}=={cu-1}", "nvidia-nvjitlink-cu{cu}=={cu}",
		},
	},
}

func fullEntry(line int) entry {
	n := strconv.Itoa(line)
	return entry{
		Item: Item{n, "TensorRT " + n + ", from NVIDIA's package index (several GB)"},
		dist: "tensorrt-cu{cu}-libs", library: "libnvinfer.so." + n, dll: "nvinfer_" + n, from: n, below: strconv.Itoa(line + 1),
		nvidia: true, lean: "tensorrt-lean-cu{cu}-libs",
	}
}

func runtimeEntry(line int, flavor string) entry {
	n := strconv.Itoa(line)
	return entry{
		Item: Item{n + "-" + flavor, "TensorRT " + n + "'s " + flavor + " runtime: only runs version-compatible plans"},
		dist: "tensorrt-" + flavor + "-cu{cu}-libs", library: "libnvinfer_" + flavor + ".so." + n, dll: "nvinfer_" + flavor + "_" + n,
		from: n, below: strconv.Itoa(line + 1),
	}
}

// Items lists what can be installed.
func Items() []Item {
	items := make([]Item, len(catalog))
	for i, e := range catalog {
		items[i] = e.Item
	}
	return items
}

// Defaults returns the names installed when none is given: rtx, cuda and onnxruntime and, on a
// machine with NVIDIA's driver, also nvjpeg, and 10, since RTX does not run on data-centre GPUs.
// On a Jetson with JetPack's TensorRT it is onnxruntime alone.
func Defaults() []string { return host.defaults() }

func (p platform) defaults() []string {
	if p == host && slices.ContainsFunc(loader.Find(loader.TensorRT).Found, func(f loader.File) bool { return f.Source == loader.SourceJetPack }) {
		return []string{"onnxruntime"}
	}
	names := []string{"rtx", "cuda", "onnxruntime"}
	if p.driver() > 0 {
		names = append(names, "nvjpeg", "10")
	}
	return names
}

package server

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/puretrt/puretrt/session"
)

// Options are the options of a server. The zero value is the default.
type Options struct {
	// Fallback runs on ONNX Runtime, on the CPU, whatever TensorRT cannot.
	Fallback bool
	// FallbackGPU runs that on the GPU, with ONNX Runtime's CUDA provider.
	FallbackGPU bool
	// Settings are session options for every model, by the keys of [session.Options.Set].
	// The parameters of a model's config.pbtxt override them.
	Settings map[string]string
	// Logger gets the server's and TensorRT's messages. Nil means [slog.Default].
	Logger *slog.Logger

	// Token, if not empty, must come as "Authorization: Bearer TOKEN" with every request but those for liveness and readiness.
	Token string
	// Control lets clients list, load and unload models.
	Control bool
	// StrictReadiness is Triton's rule: the server is not ready while any model, or a new version of one, is loading or has failed to.
	StrictReadiness bool
	// Poll is how often the repository is looked at for changes. Zero means 2 s, and a negative value never.
	Poll time.Duration

	// MaxBodyBytes bounds a request's body or gRPC message, compressed or not. Zero means 64 MiB.
	MaxBodyBytes int64
	// MaxTensorBytes bounds each input. Zero means MaxBodyBytes.
	MaxTensorBytes int64
	// MaxBytesInFlight bounds the memory of all requests together: bodies after decompression, decoded inputs,
	// outputs and responses. A request beyond it is refused as overloaded, unless it is the only one.
	// Zero means 512 MiB, or eight times MaxBodyBytes if that is more.
	MaxBytesInFlight int64
	// QueueLength is how many requests may wait for a model whose config.pbtxt does not say. Zero means 1024.
	QueueLength int
	// Timeout bounds an inference request, from its first byte to its result. Zero means 30 s.
	Timeout time.Duration

	// BuildInProcess parses and builds models in this process, which then needs no call to
	// [session.BuildMain]. A model that crashes TensorRT takes the whole program with it.
	BuildInProcess bool
	// BuildInBackground serves an ONNX model on the fallback until its engines are built, as [session.Options.BuildInBackground] does.
	BuildInBackground bool
	// BuildTimeout bounds the loading of one version of a model, and so its builds, but for those in the background. Zero means an hour.
	BuildTimeout time.Duration
}

// parallelBuilds is how many versions are built at once. Two keep small models from waiting behind
// one long build. More would disturb the timings by which TensorRT chooses its kernels.
const parallelBuilds = 2

// resolve fills in the defaults. Its Settings include those that the other options stand for.
func (o *Options) resolve() (r Options, err error) {
	if o != nil {
		r = *o
	}
	if r.MaxBodyBytes < 0 || r.MaxTensorBytes < 0 || r.MaxBytesInFlight < 0 || r.QueueLength < 0 || r.Timeout < 0 || r.BuildTimeout < 0 {
		return r, errors.New("a limit or a timeout is negative")
	}
	if err := new(session.Options).Set("build_in_child", "1"); err != nil && !r.BuildInProcess {
		return r, errors.New("models are built in a child process: call session.BuildMain first in main, or set Options.BuildInProcess")
	}
	settings := map[string]string{}
	if !r.BuildInProcess {
		// Builds in separate processes cannot crash one another, so they need not be sequential. parallelBuilds limits them.
		settings["build_in_child"], settings["trt_force_sequential_engine_build"] = "1", "0"
	}
	for key, value := range r.Settings {
		if err := new(session.Options).Set(key, value); err != nil {
			return r, fmt.Errorf("settings: %w", err)
		}
		settings[key] = value
	}
	for key, on := range map[string]bool{"fallback": r.Fallback, "fallback_gpu": r.FallbackGPU, "build_in_background": r.BuildInBackground} {
		if on {
			settings[key] = "1"
		}
	}
	r.Settings = settings
	r.Logger = cmp.Or(r.Logger, slog.Default())
	r.Poll = cmp.Or(r.Poll, 2*time.Second)
	r.MaxBodyBytes = min(cmp.Or(r.MaxBodyBytes, 64<<20), math.MaxInt64/16) // so that sums of sizes cannot overflow
	r.MaxBytesInFlight = cmp.Or(r.MaxBytesInFlight, max(512<<20, 8*r.MaxBodyBytes))
	r.MaxTensorBytes = cmp.Or(r.MaxTensorBytes, r.MaxBodyBytes)
	r.QueueLength = cmp.Or(r.QueueLength, 1024)
	r.Timeout = cmp.Or(r.Timeout, 30*time.Second)
	r.BuildTimeout = cmp.Or(r.BuildTimeout, time.Hour)
	return r, nil
}

package shipping_test

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"os"

	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/pool"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
)

// The model computes x · [[1 2] [3 4]], and keeps that matrix in an external file.
//
//go:embed testdata/model.onnx*
var models embed.FS

const modelName = "testdata/model.onnx"

// A result is what the shipped program prints.
type result struct {
	Session, Pool []float32
	Backend       string
	PlanSize      int
	BuildError    string
	Libraries     []string // the first choice of each component that was found
}

// program is what a user ships: it runs an embedded model in a session and in a pool, and builds it in a child process.
func program(ctx context.Context) (err error) {
	var r result
	for _, c := range []loader.Component{loader.TensorRT, loader.CUDARuntime, loader.ONNXRuntime} {
		if found := loader.Find(c).Found; len(found) > 0 {
			r.Libraries = append(r.Libraries, found[0].Path)
		}
	}
	in := tensor.Map{"x": tensor.Of([]float32{1, 10}, 1, 2)}
	y := func(out tensor.Map, err error) ([]float32, error) {
		if err != nil {
			return nil, err
		}
		return tensor.Data[float32](out["y"])
	}
	options := session.Options{Fallback: true, BuildInChild: true}

	s, err := session.OpenFS(ctx, models, modelName, &options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	r.Backend = string(s.Report().Partitions[0].Backend)
	r.Session, err = y(s.Run(ctx, in))
	if err != nil {
		return err
	}

	p, err := pool.OpenFS(ctx, models, modelName, &pool.Options{Session: options})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Close()) }()
	r.Pool, err = y(p.Run(ctx, in))
	if err != nil {
		return err
	}

	plan, _, err := session.BuildFS(ctx, models, modelName, &session.Options{BuildInChild: true})
	r.PlanSize = len(plan)
	if err != nil {
		r.BuildError = err.Error()
	}
	return json.NewEncoder(os.Stdout).Encode(r)
}

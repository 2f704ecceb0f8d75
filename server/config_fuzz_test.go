package server

import (
	"errors"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/server/internal/config"
	"github.com/puretrt/puretrt/tensor"
)

// FuzzConfig takes a config as far as is possible without files: to the tensors that it serves of one model, or to an ensemble's steps.
func FuzzConfig(f *testing.F) {
	f.Add(`max_batch_size: 8 dynamic_batching { preferred_batch_size: [2, 4] } instance_group [{ count: 2 kind: KIND_GPU }]
		input [{ name: "x" data_type: TYPE_FP32 dims: [-1, 2, 2] reshape { shape: [-1, 4] } }] output { name: "y" dims: 1 reshape {} }`)
	f.Add(`input { name: "x" dims: [-1, 4] } output { name: "z" data_type: TYPE_STRING } version_policy { latest { num_versions: 2 } }
		parameters { key: "dynamic_axis_range" value { string_value: "1,2,3" } } model_metrics { metric_control { histogram_options { buckets: 1 } } }`)
	f.Add(`platform: "ensemble" max_batch_size: 2 input { name: "a" data_type: TYPE_STRING dims: [1, -1] reshape { shape: -1 } } output { name: "c" data_type: TYPE_FP32 dims: 2 }
		ensemble_scheduling { step [{ model_name: "n" model_version: 1 input_map { key: "x" value: "b" } output_map { key: "y" value: "c" } },
		{ model_name: "m" input_map { key: "x" value: "a" } output_map { key: "y" value: "b" } }] }`)
	f.Fuzz(func(t *testing.T, text string) {
		c, _, err := config.Parse([]byte(text))
		if err != nil {
			return
		}
		c.Versions([]int64{1, 2})
		log := slog.New(slog.DiscardHandler)
		v := &version{model: &model{name: "m"}, modelSpec: &modelSpec{
			hasConfig: true, settings: map[string]string{}, inputReshapes: map[string]reshape{}, outputReshapes: map[string]reshape{},
		}}
		if errors.Join(v.readTensors(c), v.readBatching(c), v.readGroups(c, log), v.readParameters(c, log)) != nil {
			return
		}
		if c.GetEnsembleScheduling() != nil {
			v.ensemble, err = newEnsemble(nil, v.modelSpec, c)
		} else {
			err = v.resolveTensors([]tensor.Info{{Name: "x", DataType: tensor.TypeFloat32, Shape: tensor.Shape{-1, -1, 4}}},
				[]tensor.Info{{Name: "y", DataType: tensor.TypeFloat32, Shape: tensor.Shape{-1}}, {Name: "z", DataType: tensor.TypeString}})
		}
		if err != nil {
			return
		}
		config.Plain(v.describe(c))
		for i, in := range v.inputs {
			shape := append(tensor.Shape{}, in.Shape...)
			for axis, n := range shape {
				if n < 0 {
					shape[axis] = int64(axis + 1)
				}
			}
			inModel, err := v.modelShape(in.Name, shape)
			require.NoError(t, err)
			require.True(t, agree(inModel, v.modelInputs[i].Shape), "%v as %v", shape, inModel)
			require.Equal(t, shape.Len(), inModel.Len())
		}
	})
}

package server

import (
	"cmp"
	"path/filepath"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/puretrt/puretrt/server/inference"
	"github.com/puretrt/puretrt/server/internal/config"
	"github.com/puretrt/puretrt/server/internal/wire"
	"github.com/puretrt/puretrt/tensor"
)

// describe completes a config with what was worked out from the model, and with the defaults that Triton shows.
func (v *version) describe(given *config.Model) *config.Model {
	c := proto.CloneOf(given)
	c.Name, c.MaxBatchSize = v.model.name, new(int32(v.maxBatchSize))
	if c.GetVersionPolicy().GetPolicyChoice() == nil {
		c.VersionPolicy = &config.VersionPolicy{PolicyChoice: &config.VersionPolicy_Latest_{Latest: &config.VersionPolicy_Latest{NumVersions: 1}}}
	}
	if !v.dynamicBatching {
		c.DynamicBatching = nil
	}
	v.describeTensors(c)
	if v.ensemble != nil {
		c.Platform = ensemblePlatform
		for _, st := range c.GetEnsembleScheduling().GetStep() {
			st.ModelVersion = cmp.Or(st.ModelVersion, new(int64(-1)))
		}
		return c
	}
	c.Platform, c.Backend = "onnxruntime_onnx", "onnxruntime"
	if v.isPlan {
		c.Platform, c.Backend = "tensorrt_plan", "tensorrt"
	}
	c.DefaultModelFilename = cmp.Or(c.GetDefaultModelFilename(), filepath.Base(v.path))
	group := &config.InstanceGroup{Name: v.model.name, Kind: config.InstanceGroup_KIND_CPU, Count: int32(cmp.Or(v.instances, defaultInstances))}
	for _, device := range v.gpus() {
		group.Kind, group.Gpus = config.InstanceGroup_KIND_GPU, append(group.Gpus, int32(device))
	}
	c.InstanceGroup = []*config.InstanceGroup{group}
	return c
}

// describeTensors makes the inputs and outputs of c those that are served, and keeps what else c says of them.
func (v *version) describeTensors(c *config.Model) {
	batch := min(v.maxBatchSize, 1)
	describe := func(t tensor.Info, reshapes map[string]reshape) (config.DataType, []int64, *config.Reshape) {
		var shape *config.Reshape
		if r, ok := reshapes[t.Name]; ok {
			shape = &config.Reshape{Shape: convertShape(t.Shape, r.served, r.model)[batch:]}
		}
		return configType(t.DataType), protocolShape(t)[batch:], shape
	}
	var inputs []*config.Input
	for _, t := range v.inputs {
		in := findOr(c.GetInput(), &config.Input{Name: t.Name})
		in.DataType, in.Dims, in.Reshape = describe(t, v.inputReshapes)
		inputs = append(inputs, in)
	}
	var outputs []*config.Output
	for _, t := range v.outputs {
		out := findOr(c.GetOutput(), &config.Output{Name: t.Name})
		out.DataType, out.Dims, out.Reshape = describe(t, v.outputReshapes)
		outputs = append(outputs, out)
	}
	c.Input, c.Output = inputs, outputs
}

// findOr returns the tensor in the list that has the name of blank, or else blank.
func findOr[T configTensor](list []T, blank T) T {
	if i := slices.IndexFunc(list, func(t T) bool { return t.GetName() == blank.GetName() }); i >= 0 {
		return list[i]
	}
	return blank
}

// protocolShape returns a tensor's shape for metadata. The protocol cannot say that a rank is unknown, so that becomes [-1].
func protocolShape(info tensor.Info) tensor.Shape {
	if info.Shape == nil {
		return tensor.Shape{-1}
	}
	return info.Shape
}

func (s *Server) modelConfig(name, number string) (*config.Model, error) {
	v, err := s.find(name, number)
	if err != nil {
		return nil, err
	}
	return v.config, nil
}

func (s *Server) modelMetadata(name, number string) (*inference.ModelMetadataResponse, error) {
	v, err := s.find(name, number)
	if err != nil {
		return nil, err
	}
	describe := func(infos []tensor.Info) (list []*inference.ModelMetadataResponse_TensorMetadata) {
		for _, info := range infos {
			list = append(list, &inference.ModelMetadataResponse_TensorMetadata{Name: info.Name, Datatype: wire.TypeName(info.DataType), Shape: protocolShape(info)})
		}
		return list
	}
	m := &inference.ModelMetadataResponse{Name: name, Platform: v.config.GetPlatform(), Inputs: describe(v.inputs), Outputs: describe(v.outputs)}
	for _, other := range v.model.state.Load().versions {
		m.Versions = append(m.Versions, other.number)
	}
	return m, nil
}

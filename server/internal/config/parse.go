// Package config reads Triton's config.pbtxt.
package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// refused lists the settings that keep a model from loading, since ignoring them would change its results.
var refused = []string{
	"sequence_batching", "batch_input", "batch_output", "cc_model_filenames", "runtime",
	"model_operations", "model_repository_agents", "model_transaction_policy.decoupled", "ensemble_scheduling.step.model_namespace",
	"input.allow_ragged_batch", "input.optional", "input.is_non_linear_format_io", "output.is_non_linear_format_io",
	"instance_group.passive", "instance_group.secondary_devices",
}

// refusedWithBatches are refused in a model with a batch axis, where Triton adds the batch size to such a tensor's values.
var refusedWithBatches = []string{"input.is_shape_tensor", "output.is_shape_tensor"}

// ignored lists the settings that get a warning. They only tune Triton, or belong to an extension that this server lacks.
var ignored = []string{
	"model_warmup", "response_cache", "model_metrics", "ensemble_scheduling.max_inflight_requests",
	"instance_group.profile", "instance_group.host_policy", "instance_group.rate_limiter",
	"dynamic_batching.preserve_ordering", "dynamic_batching.priority_levels", "dynamic_batching.default_priority_level",
	"dynamic_batching.priority_queue_policy", "dynamic_batching.default_queue_policy.timeout_action",
	"dynamic_batching.default_queue_policy.allow_timeout_override",
	"optimization.graph", "optimization.priority", "optimization.input_pinned_memory", "optimization.output_pinned_memory",
	"optimization.gather_kernel_buffer_threshold", "optimization.eager_batching",
	"optimization.cuda.busy_wait_events", "optimization.cuda.graph_spec", "optimization.cuda.output_copy_stream",
	"optimization.execution_accelerators.cpu_execution_accelerator",
}

// Parse reads a config.pbtxt. It also returns the names of the settings in it that will have
// no effect. A setting that is unknown, or that the model cannot be served without, is an error.
func Parse(text []byte) (m *Model, unused []string, err error) {
	if slices.Contains(text, 0) {
		return nil, nil, errors.New("it has NUL bytes: save it as UTF-8, or as UTF-16 with a byte order mark")
	}
	// The parser has no limit on recursion while it skips unknown fields. The count of brackets bounds its depth.
	if n := strings.Count(string(text), "{") + strings.Count(string(text), "<") + strings.Count(string(text), "["); n > 1<<16 {
		return nil, nil, fmt.Errorf("it has %d brackets, which is too many for a model's settings", n)
	}
	m = new(Model)
	// The first pass skips unknown fields, which refused settings are full of, so that one error can name all those settings.
	if err := (prototext.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(text, m); err != nil {
		return nil, nil, err
	}
	if names := present(m, refused); len(names) > 0 {
		return nil, nil, fmt.Errorf("this server does not support %s", strings.Join(names, ", "))
	}
	if names := present(m, refusedWithBatches); len(names) > 0 && m.GetMaxBatchSize() > 0 {
		return nil, nil, fmt.Errorf("this server does not support %s with a max_batch_size", strings.Join(names, ", "))
	}
	if err := prototext.Unmarshal(text, m); err != nil {
		return nil, nil, fmt.Errorf("a setting is misspelt or not supported: %w", err)
	}
	return m, present(m, ignored), nil
}

func present(m *Model, paths []string) []string {
	return slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return !has(m.ProtoReflect(), path) })
}

func has(m protoreflect.Message, path string) bool {
	name, rest, nested := strings.Cut(path, ".")
	field := m.Descriptor().Fields().ByName(protoreflect.Name(name))
	if set := m.Has(field); !set || !nested {
		return set
	}
	if !field.IsList() {
		return has(m.Get(field).Message(), rest)
	}
	list := m.Get(field).List()
	for i := range list.Len() {
		if has(list.Get(i).Message(), rest) {
			return true
		}
	}
	return false
}

// Versions returns those of the available versions, which are in rising order, that the model's policy serves.
func (m *Model) Versions(available []int64) []int64 {
	switch policy := m.GetVersionPolicy(); {
	case policy.GetAll() != nil:
		return available
	case policy.GetSpecific() != nil:
		return slices.Compact(slices.Sorted(slices.Values(policy.GetSpecific().GetVersions())))
	default:
		return available[max(len(available)-int(max(policy.GetLatest().GetNumVersions(), 1)), 0):]
	}
}

// Plain returns a message as maps and slices for encoding/json. Unlike protojson, and as
// Triton's clients expect, it leaves 64-bit integers as numbers.
func Plain(message proto.Message) map[string]any {
	m := message.ProtoReflect()
	object, fields := map[string]any{}, m.Descriptor().Fields()
	for i := range fields.Len() {
		switch f := fields.Get(i); {
		case f.HasPresence() && !m.Has(f):
		case f.IsMap():
			entries := map[string]any{}
			m.Get(f).Map().Range(func(k protoreflect.MapKey, v protoreflect.Value) bool {
				entries[k.String()] = plainValue(f.MapValue(), v)
				return true
			})
			object[string(f.Name())] = entries
		case f.IsList():
			list := m.Get(f).List()
			items := make([]any, list.Len())
			for j := range items {
				items[j] = plainValue(f, list.Get(j))
			}
			object[string(f.Name())] = items
		default:
			object[string(f.Name())] = plainValue(f, m.Get(f))
		}
	}
	return object
}

func plainValue(f protoreflect.FieldDescriptor, v protoreflect.Value) any {
	if f.Message() != nil {
		return Plain(v.Message().Interface())
	}
	if f.Enum() != nil {
		if named := f.Enum().Values().ByNumber(v.Enum()); named != nil {
			return named.Name()
		}
	}
	return v.Interface()
}

package server_test

import (
	_ "embed"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/server/inference"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
)

//go:embed check_tritonclient.py
var script []byte

var types = map[string]tensor.DataType{
	"BOOL": tensor.TypeBool, "UINT8": tensor.TypeUint8, "UINT16": tensor.TypeUint16, "UINT32": tensor.TypeUint32, "UINT64": tensor.TypeUint64,
	"INT8": tensor.TypeInt8, "INT16": tensor.TypeInt16, "INT32": tensor.TypeInt32, "INT64": tensor.TypeInt64,
	"FP16": tensor.TypeFloat16, "BF16": tensor.TypeBFloat16, "FP32": tensor.TypeFloat32, "FP64": tensor.TypeFloat64,
}

// echo returns each input in_TYPE as out_TYPE. Sixty-four columns make outputs that gRPC is lent, and others that it is not.
func echo(names string) []byte {
	g := onnxtest.New()
	for name := range strings.FieldsSeq(names) {
		g.Input("in_"+name, types[name], "N", 64).Output("out_"+name, types[name], "N", 64)
		if name == "UINT8" { // TensorRT only casts it.
			g.Node("Cast", "in_UINT8", "wide", onnxtest.Attr("to", int(tensor.TypeFloat32))).
				Node("Cast", "wide", "out_UINT8", onnxtest.Attr("to", int(tensor.TypeUint8)))
		} else {
			g.Node("Identity", "in_"+name, "out_"+name)
		}
		if name == "FP32" {
			g.Output("doubled", types[name], "N", 64).Node("Add", "in_FP32 in_FP32", "doubled")
		}
	}
	return g.Bytes()
}

func python(t *testing.T, args ...string) string {
	t.Helper()
	return runPython(t, script, args...)
}

func runPython(t *testing.T, script []byte, args ...string) string {
	t.Helper()
	if output, err := exec.Command("python3", "-c", "import tritonclient.grpc, tritonclient.http").CombinedOutput(); err != nil {
		t.Skipf("NVIDIA's client has NOT been checked: pip install 'tritonclient[http,grpc]', or run the task test (%v: %s)", err, output)
	}
	cmd := exec.CommandContext(t.Context(), "python3", append([]string{harness.Save(t, "check_tritonclient.py", script)}, args...)...)
	cmd.Env = append(os.Environ(), "no_proxy=127.0.0.1", "no_grpc_proxy=127.0.0.1")
	output, err := cmd.CombinedOutput()
	t.Logf("%s", output)
	require.NoError(t, err)
	return string(output)
}

// checkTypes runs tritonclient on a model of [echo].
func checkTypes(t *testing.T, p *process, model, names string, flags ...string) {
	t.Helper()
	output := python(t, append([]string{"serve", "--http", p.httpAddress, "--grpc", p.grpcAddress, "--model", model}, flags...)...)
	for _, transport := range []string{"http", "grpc"} {
		assert.Contains(t, output, transport+" passed: "+names+"\n")
	}
}

func TestTritonClientOnFallback(t *testing.T) {
	const all = "BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 FP16 BF16 FP32 FP64"
	checkTypes(t, onCPU(t, files{"all/1/model.onnx": echo(all)}.write(t, ""), "--control"), "all", all, "--control", "--compress")
}

func TestMessagesMatchTritonClients(t *testing.T) {
	file := protodesc.ToFileDescriptorProto(inference.File_inference_inference_proto)
	output := python(t, "messages", harness.Save(t, "descriptor", harness.Must(proto.Marshal(file))(t)))
	var checked struct{ Fields int }
	require.NoError(t, json.Unmarshal([]byte(output), &checked))
	assert.Greater(t, checked.Fields, 70)
}

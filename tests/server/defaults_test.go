package server_test

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/server"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
)

func repositoryOf(t *testing.T, model string) string {
	return files{"m/1/model.onnx": harness.Bytes(t, model)}.write(t, "")
}

// The model divides by the largest value of the whole batch, if that is above 10.
func TestRequestsAreNotJoinedByDefault(t *testing.T) {
	p := onCPU(t, repositoryOf(t, "limit-peak.onnx"))
	var running sync.WaitGroup
	for i := range 32 {
		running.Go(func() {
			body := fmt.Sprintf(`{"inputs":[{"name":"x","datatype":"FP32","shape":[1,4],"data":[%[1]d,%[1]d,%[1]d,%[1]d]}]}`, 11+i)
			for range 30 {
				_, answer := p.do(inferM, body)
				assert.Contains(t, answer, `"data":[1,1,1,1]`)
			}
		})
	}
	running.Wait()
	assert.EqualValues(t, 32*30, p.metric(t, `puretrt_batch_size_count{model="m"}`))
	assert.Equal(t, 1, strings.Count(p.log.String(), "add dynamic_batching"))
	_, err := p.ModelInfer(t.Context(), request("m", "x", "FP32", tensor.Zeros(tensor.TypeFloat32, 33, 4)))
	assert.ErrorContains(t, err, "set a larger max_batch_size")
}

func TestAbandonedWorkStops(t *testing.T) {
	harness.NeedUnix(t, "signals")
	dir := files{"m/config.pbtxt": []byte("instance_group { count: 2 }")}.write(t, repositoryOf(t, "long-loop.onnx"))
	p := onCPU(t, dir, "--timeout", "2s", "--drain-timeout", "100ms")
	steps := func(n int64) string {
		return fmt.Sprintf(`{"inputs":[{"name":"steps","datatype":"INT64","shape":[1],"data":[%d]},{"name":"x","datatype":"FP32","shape":[1],"data":[0]}]}`, n)
	}
	var running sync.WaitGroup
	for range 4 {
		running.Go(func() { p.expect(t, 503, "out of time", inferM, steps(1e12)) })
	}
	running.Wait()
	p.expect(t, 200, `"data":[0.7314`, inferM, steps(10))

	running.Go(func() { p.do(inferM, steps(1e12)) })
	defer running.Wait()
	require.Eventually(t, func() bool { return p.metric(t, "puretrt_bytes_in_flight") > 0 }, patience, time.Millisecond)
	require.NoError(t, p.cmd.Process.Signal(syscall.SIGTERM))
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = p.cmd.Process.Kill() })()
	assert.NoError(t, p.wait())
}

func TestShapesAreBoundedOnTheCPU(t *testing.T) {
	parameter := func(key, value string) string {
		return fmt.Sprintf("parameters { key: %q value { string_value: %q } }\n", key, value)
	}
	p := onCPU(t, files{
		"default/1/model.onnx": scale(2, "N", "L"), "vector/1/model.onnx": scale(2, "L"),
		"cpu/1/model.onnx": scale(2, "N", "L"), "cpu/config.pbtxt": []byte("instance_group { kind: KIND_CPU }" + parameter("dynamic_axis_range", "2,2,600")),
		"profile/1/model.onnx": scale(2, "N", "L"),
		"profile/config.pbtxt": []byte(parameter("trt_profile_min_shapes", "x:1x1") + parameter("trt_profile_opt_shapes", "x:1x1") + parameter("trt_profile_max_shapes", "x:40x700")),
		"axes/1/model.onnx":    scale(2, "N", "L"), "axes/config.pbtxt": []byte(parameter("profile_axes", "N:1..40,L:1..700")),
	}.write(t, ""))
	for _, c := range []struct {
		model   string
		shape   tensor.Shape
		refusal string
	}{
		{"default", tensor.Shape{1, 512}, ""}, {"default", tensor.Shape{1, 513}, "dynamic_axis_range"},
		{"vector", tensor.Shape{512}, ""}, {"vector", tensor.Shape{513}, "dynamic_axis_range"},
		{"cpu", tensor.Shape{1, 600}, ""}, {"cpu", tensor.Shape{1, 601}, "dynamic_axis_range"}, {"cpu", tensor.Shape{1, 1}, "dynamic_axis_range"},
		{"profile", tensor.Shape{40, 700}, ""}, {"profile", tensor.Shape{1, 701}, "profiles"}, {"profile", tensor.Shape{41, 1}, "profiles"},
		{"axes", tensor.Shape{40, 700}, ""}, {"axes", tensor.Shape{1, 701}, "profiles"}, {"axes", tensor.Shape{41, 1}, "profiles"},
	} {
		_, err := p.ModelInfer(t.Context(), request(c.model, "x", "FP32", tensor.Zeros(tensor.TypeFloat32, c.shape...)))
		if c.refusal == "" {
			assert.NoError(t, err, c)
		} else {
			assert.Equal(t, codes.InvalidArgument, status.Code(err), c)
			assert.ErrorContains(t, err, c.refusal, c)
		}
	}
}

func TestLoadSeesNewContentOfTheSameSizeAndTime(t *testing.T) {
	dir := oneModel(t)
	m := mount(t, dir, server.Options{Poll: -1, BuildInProcess: true}, true)
	require.NoError(t, m.Load(t.Context(), "m"))
	assert.Equal(t, 1, strings.Count(m.log.String(), `"msg":"loaded"`), "a version that has not changed is kept")

	path := filepath.Join(dir, "m/1/model.onnx")
	before := harness.Must(os.Stat(path))(t)
	require.Len(t, scale(3), int(before.Size()))
	files{"m/1/model.onnx": scale(3)}.write(t, dir)
	require.NoError(t, os.Chtimes(path, time.Time{}, before.ModTime()))
	m.expect(t, 200, `"data":[2,2]`, inferM, rowJSON(1))
	require.NoError(t, m.Load(t.Context(), "m"))
	m.expect(t, 200, `"data":[3,3]`, inferM, rowJSON(1))

	require.NoError(t, os.RemoveAll(dir))
	m.expect(t, 200, `"data":[3,3,6,6]`, inferM, `{"inputs":[{"name":"x","datatype":"FP32","shape":[2,2],"data":[1,1,2,2]}]}`)
	m.expect(t, 200, `"max_batch_size":32`, "GET /v2/models/m/config", "")
}

func TestExternalWeightsAreNotNeededOnceLoaded(t *testing.T) {
	dir := files{"m/1/empty": nil}.write(t, "")
	weights := func(k float32) tensor.Tensor { return tensor.Of(slices.Repeat([]float32{k}, 1<<16), 1<<16) }
	onnxtest.New().Input("i", tensor.TypeInt64, 1).Output("y", tensor.TypeFloat32, 1).External("w", weights(2), "weights").
		Node("Gather", "w i", "y").Save(t, filepath.Join(dir, "m/1/model.onnx"))
	path := filepath.Join(dir, "m/1/weights")
	before := harness.Must(os.Stat(path))(t)
	p := onCPU(t, dir, "--poll", "0", "--control")
	const body = `{"inputs":[{"name":"i","datatype":"INT64","shape":[1],"data":[60000]}]}`
	for _, content := range [][]byte{nil, weights(3).Bytes()} {
		require.NoError(t, os.WriteFile(path, content, 0o644))
		p.expect(t, 200, `"data":[2]`, inferM, body)
	}
	require.NoError(t, os.Chtimes(path, time.Time{}, before.ModTime()))
	p.expect(t, 200, "", "POST /v2/repository/models/m/load", "")
	p.expect(t, 200, `"data":[3]`, inferM, body)
}

func TestOutputsThatAreNotTensorsAreLeftOut(t *testing.T) {
	model := harness.Bytes(t, "zipmap.onnx")
	dir := files{
		"bare/1/model.onnx":  model,
		"label/1/model.onnx": model, "label/config.pbtxt": []byte(`output { name: "label" data_type: TYPE_INT64 dims: -1 }`),
		"map/1/model.onnx": model, "map/config.pbtxt": []byte(`output { name: "probabilities" }`),
	}.write(t, "")
	check := func(t *testing.T, c *client) {
		for _, name := range []string{"bare", "label"} {
			c.expect(t, 200, `"outputs":[{"name":"label","datatype":"INT64","shape":[1],"data":[1]}]`, "POST /v2/models/"+name+"/infer",
				`{"inputs":[{"name":"x","datatype":"FP32","shape":[1,3],"data":[[1,5,2]]}]}`)
			assert.NotContains(t, c.expect(t, 200, "label", "GET /v2/models/"+name, ""), "probabilities")
		}
		c.expect(t, 503, `probabilities`, "GET /v2/models/map/ready", "")
	}
	t.Run("CPU", func(t *testing.T) { check(t, onCPU(t, dir).client) })
	t.Run("GPU", func(t *testing.T) {
		needFallback(t)
		check(t, onGPU(t, dir, server.Options{Fallback: true}).loaded(t).client)
	})
}

// The processor traps on the least integer divided by -1, and on a division by zero.
func TestIntegerDivisionLeavesTheServerAlive(t *testing.T) {
	p := onCPU(t, repositoryOf(t, "int64-divide.onnx"))
	divide := func(a, b int64) string {
		return fmt.Sprintf(`{"inputs":[{"name":"a","datatype":"INT64","shape":[1],"data":[%d]},{"name":"b","datatype":"INT64","shape":[1],"data":[%d]}]}`, a, b)
	}
	p.expect(t, 200, `"data":[-9223372036854775808]`, inferM, divide(math.MinInt64, -1))
	code, answer := p.do(inferM, divide(1, 0))
	assert.NotZero(t, code, answer)
	p.expect(t, 200, `"data":[-3]`, inferM, divide(7, -2))
}

func TestAnIndexOutsideItsTableIsABadRequest(t *testing.T) {
	model := onnxtest.New().Input("ids", tensor.TypeInt64, 1).Init("table", tensor.Of([]float32{10, 20, 30}, 3)).
		Node("Gather", "table ids", "y").Output("y", tensor.TypeFloat32, 1)
	p := onCPU(t, files{"m/1/model.onnx": model.Bytes()}.write(t, ""))
	const request = `{"inputs":[{"name":"ids","datatype":"INT64","shape":[1],"data":[%d]}]}`
	p.expect(t, 400, `\"ids\" holds 3 to 3`, inferM, fmt.Sprintf(request, 3))
	p.expect(t, 200, `"data":[30]`, inferM, fmt.Sprintf(request, 2))
}

func utf16(order unicode.Endianness, bom unicode.BOMPolicy) func(string) []byte {
	return func(text string) []byte {
		data, _ := unicode.UTF16(order, bom).NewEncoder().Bytes([]byte(strings.ReplaceAll(text, "\n", "\r\n")))
		return data
	}
}

// savedAs has the ways in which editors save a text.
var savedAs = map[string]func(string) []byte{
	"BOM":       func(text string) []byte { return []byte("\ufeff" + text) },
	"CRLF":      func(text string) []byte { return []byte(strings.ReplaceAll(text, "\n", "\r\n")) },
	"CR":        func(text string) []byte { return []byte(strings.ReplaceAll(text, "\n", "\r")) },
	"UTF-16 LE": utf16(unicode.LittleEndian, unicode.UseBOM),
	"UTF-16 BE": utf16(unicode.BigEndian, unicode.UseBOM),
}

func TestFilesAsEditorsSaveThem(t *testing.T) {
	const config = "# größer\nmax_batch_size: 7 # rows\ndynamic_batching {}\n"
	for name, save := range savedAs {
		t.Run(name, func(t *testing.T) {
			p := onCPU(t, files{"m/config.pbtxt": save(config)}.write(t, oneModel(t)), "--token-file", harness.Save(t, "token", save("sesame\n")))
			p.expect(t, 401, "", "GET /v2/models/m/config", "")
			assert.Contains(t, p.expect(t, 200, `"max_batch_size":7`, "GET /v2/models/m/config", "", "Authorization", "Bearer sesame"), "dynamic_batching")
		})
	}
	unmarked := utf16(unicode.LittleEndian, unicode.IgnoreBOM)
	dir := files{"m/config.pbtxt": unmarked(config)}.write(t, oneModel(t))
	onCPU(t, dir).expect(t, 503, "byte order mark", "GET /v2/models/m/ready", "")
	for _, token := range [][]byte{unmarked("sesame"), []byte("open\nsesame\n")} {
		output, err := command(t, "--models", dir, "--http", ":0", "--grpc", ":0", "--token-file", harness.Save(t, "token", token)).CombinedOutput()
		assert.Error(t, err)
		assert.Contains(t, string(output), "one line of text")
	}
}

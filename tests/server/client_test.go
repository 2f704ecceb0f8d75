package server_test

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/server/inference"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
)

// client reaches a server over both transports.
type client struct {
	inference.GRPCInferenceServiceClient
	httpAddress, grpcAddress, url string
	http                          *http.Client
}

func dial(t testing.TB, httpAddress, grpcAddress string, secure *tls.Config) *client {
	t.Helper()
	c := &client{httpAddress: httpAddress, grpcAddress: grpcAddress, url: "http://" + httpAddress}
	c.http = &http.Client{Transport: &http.Transport{TLSClientConfig: secure, MaxIdleConnsPerHost: 64}, Timeout: patience}
	t.Cleanup(c.http.CloseIdleConnections)
	creds := insecure.NewCredentials()
	if secure != nil {
		c.url, creds = "https://"+httpAddress, credentials.NewTLS(secure)
	}
	conn := harness.Open(grpc.NewClient(grpcAddress, grpc.WithTransportCredentials(creds), grpc.WithNoProxy()))(t)
	c.GRPCInferenceServiceClient = inference.NewGRPCInferenceServiceClient(conn)
	return c
}

// connect opens another gRPC connection, without TLS.
func (c *client) connect(t testing.TB, options ...grpc.DialOption) *grpc.ClientConn {
	return harness.Open(grpc.NewClient(c.grpcAddress, append(options, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())...))(t)
}

// do sends a request such as "GET /v2", with headers in pairs. The status is 0 if there was no answer.
func (c *client) do(request, body string, headers ...string) (status int, answer string) {
	method, path, _ := strings.Cut(request, " ")
	r, err := http.NewRequest(method, c.url+path, strings.NewReader(body))
	if err != nil {
		return 0, err.Error()
	}
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	response, err := c.http.Do(r)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close() //nolint:errcheck // It is only read.
	data, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err.Error()
	}
	return response.StatusCode, string(data)
}

// expect checks a status, and a part of the answer.
func (c *client) expect(t testing.TB, status int, part, request, body string, headers ...string) string {
	t.Helper()
	got, answer := c.do(request, body, headers...)
	require.Equal(t, status, got, "%s: %s", request, answer)
	require.Contains(t, answer, part, request)
	return answer
}

func request(model, name, datatype string, x tensor.Tensor) *inference.ModelInferRequest {
	return &inference.ModelInferRequest{
		ModelName: model, RawInputContents: [][]byte{x.Bytes()},
		Inputs: []*inference.ModelInferRequest_InferInputTensor{{Name: name, Datatype: datatype, Shape: x.Shape()}},
	}
}

// rowJSON is a request for a model of [scale].
func rowJSON(x float32) string {
	return fmt.Sprintf(`{"inputs":[{"name":"x","datatype":"FP32","shape":[1,2],"data":[%v,1]}]}`, x)
}

// ask sends one row to a model of [scale], and returns the first result and the version that gave it.
func (c *client) ask(ctx context.Context, overGRPC bool, model string, x float32) (y float32, version string, err error) {
	if overGRPC {
		r, err := c.ModelInfer(ctx, request(model, "x", "FP32", tensor.Of([]float32{x, 1}, 1, 2)))
		if err != nil {
			return 0, "", err
		}
		data, err := tensor.Data[float32](tensor.FromBytes(tensor.TypeFloat32, r.GetRawOutputContents()[0], 1, 2))
		if err != nil {
			return 0, "", err
		}
		return data[0], r.GetModelVersion(), nil
	}
	status, answer := c.do("POST /v2/models/"+model+"/infer", rowJSON(x))
	var r struct {
		Version string `json:"model_version"`
		Outputs []struct{ Data []float32 }
	}
	if json.Unmarshal([]byte(answer), &r) != nil || status != http.StatusOK {
		return 0, "", fmt.Errorf("status %d: %s", status, answer)
	}
	return r.Outputs[0].Data[0], r.Version, nil
}

// scale is y = factor × x, by default for rows of two.
func scale(factor float32, dims ...any) []byte {
	if dims == nil {
		dims = []any{"N", 2}
	}
	return onnxtest.New().Input("x", tensor.TypeFloat32, dims...).Output("y", tensor.TypeFloat32, dims...).
		Init("k", tensor.Of([]float32{factor})).Node("Mul", "x k", "y").Bytes()
}

type files map[string][]byte

// write puts files in dir, or else in a new folder, and returns that.
func (f files) write(t testing.TB, dir string) string {
	t.Helper()
	dir = cmp.Or(dir, t.TempDir())
	for name, data := range f {
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, data, 0o644))
	}
	return dir
}

// metric returns the value of a series, given as /metrics prints it.
func (c *client) metric(t testing.TB, series string) float64 {
	t.Helper()
	_, rest, _ := strings.Cut(c.expect(t, http.StatusOK, "\n"+series+" ", "GET /metrics", ""), "\n"+series+" ")
	value, _, _ := strings.Cut(rest, "\n")
	return harness.Must(strconv.ParseFloat(value, 64))(t)
}

package server_test

import (
	"bytes"
	"compress/gzip"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/puretrt/puretrt/server/inference"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
)

const inferM = "POST /v2/models/m/infer"

func oneModel(t *testing.T) string { return files{"m/1/model.onnx": scale(2)}.write(t, "") }

func TestUsage(t *testing.T) {
	dir := t.TempDir()
	for args, want := range map[string]int{
		"": 2, "--other": 2, "--models . --tls-cert c": 2, "--models . --set trt_fp17=1": 2,
		"--http :0 --grpc :0 --models absent": 1, "--http :0 --grpc :0 --models . --token-file absent": 1,
	} {
		cmd := command(t, strings.Fields(args)...)
		cmd.Dir = dir
		output, _ := cmd.CombinedOutput()
		assert.Equal(t, want, cmd.ProcessState.ExitCode(), "%s: %s", args, output)
	}
}

// halfSent starts a request, and sends all of its body but the last byte.
func halfSent(t *testing.T, address, body string) net.Conn {
	conn := harness.Open(net.Dial("tcp", address))(t)
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	harness.Must(fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: test\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s", inferM, len(body), body[:len(body)-1]))(t)
	return conn
}

func TestRefusals(t *testing.T) {
	p := onCPU(t, oneModel(t), "--max-body-bytes", "4096", "--max-tensor-bytes", "1024", "--timeout", "2s")
	assert.True(t, strings.HasPrefix(p.httpAddress, "127.0.0.1:") && strings.HasPrefix(p.grpcAddress, "127.0.0.1:"), "no host means loopback")
	slow := halfSent(t, p.httpAddress, rowJSON(1))
	input := func(rest string) string { return `{"inputs":[{"name":"x","datatype":"FP32",` + rest + `}]}` }
	var bomb bytes.Buffer
	z := gzip.NewWriter(&bomb)
	harness.Must(z.Write(make([]byte, 1<<20)))(t)
	require.NoError(t, z.Close())

	p.expect(t, 200, `"data":[2,4]`, inferM, input(`"shape":[1,2],"data":[[1,2]]`))
	p.expect(t, 200, `"data":[2,2]`, inferM, "\ufeff"+rowJSON(1))
	p.expect(t, 400, "ragged", inferM, input(`"shape":[2,2],"data":[[1,2,3],[4]]`))
	p.expect(t, 400, "not JSON", inferM, "{")
	p.expect(t, 400, "2 elements", inferM, input(`"shape":[1,2],"data":[1]`))
	p.expect(t, 400, "takes the shape", inferM, input(`"shape":[2],"data":[1,2]`))
	p.expect(t, 400, "takes float32", inferM, strings.Replace(rowJSON(1), "FP32", "INT32", 1))
	p.expect(t, 400, "binary_data", inferM, rowJSON(3e38))
	p.expect(t, 400, "size of the JSON", inferM, rowJSON(1), "Inference-Header-Content-Length", "999")
	p.expect(t, 413, "limit for a tensor", inferM, input(`"shape":[1000000000,2],"data":[1]`))
	p.expect(t, 413, "4096", inferM, strings.Repeat(" ", 5000))
	p.expect(t, 413, "4096", inferM, bomb.String(), "Content-Encoding", "gzip")
	p.expect(t, 404, "no model", "POST /v2/models/other/infer", rowJSON(1))
	p.expect(t, 404, "no version", "POST /v2/models/m/versions/2/infer", rowJSON(1))
	for _, path := range []string{"index", "models/m/load", "models/m/unload"} {
		p.expect(t, 403, "--control", "POST /v2/repository/"+path, "")
	}
	for _, c := range []struct {
		model string
		x     tensor.Tensor
		want  codes.Code
	}{
		{"m", tensor.Of([]float32{1}, 1, 2), codes.InvalidArgument},
		{"m", tensor.Of([]float32{1}, 1<<40, 2), codes.ResourceExhausted},
		{"m", tensor.Zeros(tensor.TypeFloat32, 1000, 2), codes.ResourceExhausted},
		{"other", tensor.Zeros(tensor.TypeFloat32, 1, 2), codes.NotFound},
	} {
		_, err := p.ModelInfer(t.Context(), request(c.model, "x", "FP32", c.x))
		assert.Equal(t, c.want, status.Code(err), err)
	}
	assert.Contains(t, string(harness.Must(io.ReadAll(slow))(t)), "503 Service Unavailable")
	assert.EqualValues(t, 2, p.metric(t, `puretrt_requests_total{model="m",outcome="ok"}`))
	assert.EqualValues(t, 2, p.metric(t, `puretrt_requests_total{model="",outcome="not_found"}`))
}

func TestTLSAndToken(t *testing.T) {
	borrowed := httptest.NewTLSServer(http.NotFoundHandler()) // for its certificate, which is for loopback
	borrowed.Close()
	pair, roots := borrowed.TLS.Certificates[0], x509.NewCertPool()
	roots.AddCert(borrowed.Certificate())
	p := onCPU(t, oneModel(t), "--token-file", harness.Save(t, "token", savedAs["UTF-16 LE"]("sesame\n")),
		"--tls-cert", harness.Save(t, "cert", savedAs["CR"](string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]})))),
		"--tls-key", harness.Save(t, "key", savedAs["BOM"](string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: harness.Must(x509.MarshalPKCS8PrivateKey(pair.PrivateKey))(t)})))))
	plain, _ := p.do("GET /v2/health/live", "")
	assert.NotEqual(t, 200, plain)
	_, err := p.ServerLive(t.Context(), &inference.ServerLiveRequest{})
	assert.Equal(t, codes.Unavailable, status.Code(err))

	c := dial(t, p.httpAddress, p.grpcAddress, &tls.Config{RootCAs: roots})
	c.expect(t, 200, "true", "GET /v2/health/ready", "")
	assert.True(t, harness.Must(c.ServerLive(t.Context(), &inference.ServerLiveRequest{}))(t).GetLive())
	for header, ok := range map[string]bool{"": false, "Bearer sesam": false, "Basic sesame": false, "Bearer sesame": true} {
		want, code := 401, codes.Unauthenticated
		if ok {
			want, code = 200, codes.OK
		}
		for _, r := range []string{inferM, "GET /v2", "GET /v2/models/m", "GET /metrics"} {
			c.expect(t, want, "", r, rowJSON(1), "Authorization", header)
		}
		_, _, err := c.ask(metadata.AppendToOutgoingContext(t.Context(), "authorization", header), true, "m", 1)
		assert.Equal(t, code, status.Code(err), header)
	}
	assert.NotContains(t, p.log.String(), "sesame")
}

func TestSIGTERMDrains(t *testing.T) {
	harness.NeedUnix(t, "signals")
	p := onCPU(t, oneModel(t), "--drain-delay", "2s")
	conn := halfSent(t, p.httpAddress, rowJSON(21))
	require.NoError(t, p.cmd.Process.Signal(syscall.SIGTERM))
	p.log.await(t, "draining")
	p.expect(t, 503, "false", "GET /v2/health/ready", "")
	p.expect(t, 200, "true", "GET /v2/health/live", "")
	require.Eventually(t, func() bool { code, _ := p.do("GET /v2", ""); return code == 0 }, patience, 20*time.Millisecond)
	harness.Must(conn.Write([]byte("}")))(t)
	assert.Contains(t, string(harness.Must(io.ReadAll(conn))(t)), `"data":[42,2]`)
	assert.NoError(t, p.wait())
}

func TestRepository(t *testing.T) {
	root := files{
		"outside/1/model.onnx": scale(9), "models/m/1/model.onnx": scale(2), "models/m/2/model.onnx": scale(3), "models/m/10/model.onnx": scale(4),
		"models/m/config.pbtxt":      []byte("version_policy { latest { num_versions: 2 } } response_cache { enable: true }"),
		"models/broken/1/model.onnx": []byte("<html>"), "models/empty/notes.txt": nil,
		"models/stateful/1/model.onnx": scale(2), "models/stateful/config.pbtxt": []byte("sequence_batching { oldest {} }"),
	}.write(t, "")
	dir := filepath.Join(root, "models")
	harness.Symlink(t, filepath.Join(root, "outside"), filepath.Join(dir, "link"))
	p := onCPU(t, dir, "--control", "--poll", "0")
	p.log.await(t, "WARN", "response_cache")
	p.expect(t, 200, "true", "GET /v2/health/ready", "")
	p.expect(t, 200, `"versions":["2","10"]`, "GET /v2/models/m", "")
	p.expect(t, 200, `"data":[4,4]`, inferM, rowJSON(1))
	p.expect(t, 200, `"data":[3,3]`, "POST /v2/models/m/versions/2/infer", rowJSON(1))
	p.expect(t, 503, "sequence_batching", "GET /v2/models/stateful/ready", "")
	p.expect(t, 503, "no version", "GET /v2/models/empty/ready", "")
	p.expect(t, 200, `"name":"broken","version":"1","state":"UNAVAILABLE"`, "POST /v2/repository/index", "")
	assert.NotContains(t, p.expect(t, 200, "READY", "POST /v2/repository/index", `{"ready":true}`), "broken")

	for _, name := range []string{"../outside", "..", ".", "", filepath.Join(root, "outside"), "m/../../outside", "link"} {
		_, err := p.RepositoryModelLoad(t.Context(), &inference.RepositoryModelLoadRequest{ModelName: name})
		assert.Equal(t, codes.InvalidArgument, status.Code(err), name)
	}
	p.expect(t, 400, "not a model's name", "POST /v2/repository/models/..%2Foutside/load", "")

	files{"m/11/model.onnx": nil, "m/12/model.onnx": nil, "broken/1/model.onnx": scale(5)}.write(t, dir)
	p.expect(t, 400, "version 12", "POST /v2/repository/models/m/load", "")
	p.expect(t, 200, `"data":[4,4]`, inferM, rowJSON(1))
	p.expect(t, 200, "", "POST /v2/repository/models/broken/load", "")
	p.expect(t, 200, `"data":[5,5]`, "POST /v2/models/broken/infer", rowJSON(1))
	p.expect(t, 200, "", "POST /v2/repository/models/m/unload", "")
	p.expect(t, 503, "unloaded", inferM, rowJSON(1))
}

func TestSwapOnFallback(t *testing.T) {
	dir := oneModel(t)
	checkSwap(t, onCPU(t, dir, "--poll", "50ms").client, dir)
}

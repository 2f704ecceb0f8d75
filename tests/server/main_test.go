// Package server_test tests the server as its clients see it: the command on the
// real ONNX Runtime, and the library on a GPU or, without one, on the fake.
// It is a module of its own because only what is under tests/ can import the fake.
//
// NVIDIA's tritonclient and perf_analyzer (which needs glibc 2.38) run over both transports. On a
// GPU, TestGPU runs both on TensorRT. The decoders' fuzz tests are in the server's own module:
//
//	PURETRT_TEST_MODELS=DIR go -C tests/server test -v -run TestGPU
//	go -C server test ./internal/wire -fuzz FuzzDecodeJSON   # and FuzzDecodeProto, FuzzDecodeRaw
//	go -C server test . -fuzz FuzzConfig -fuzzminimizetime 1x
package server_test

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"log"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/server"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tests/harness"
)

// envServe makes the test binary a server, so that it needs no other on a GPU host.
const envServe = "PURETRT_TEST_SERVE"

const patience = 2 * time.Minute

var (
	// withoutFake is the environment as it was before the harness changed it.
	withoutFake = os.Environ()
	scratch     string
)

func TestMain(m *testing.M) {
	session.BuildMain()
	if job := os.Getenv(envServe); job != "" {
		if err := serve(job); err != nil {
			log.Fatal(err)
		}
		return
	}
	dir, err := os.MkdirTemp("", "puretrt-server-test-")
	if err != nil {
		log.Fatal(err)
	}
	scratch = dir
	code := harness.Main(m)
	_ = os.RemoveAll(scratch)
	os.Exit(code)
}

type job struct {
	Dir     string
	Options server.Options
	Profile string // the value of -cpuprofile, to which the server adds ".server"
}

func serve(encoded string) error {
	var j job
	if err := json.Unmarshal([]byte(encoded), &j); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	j.Options.Logger = slog.New(slog.NewJSONHandler(os.Stderr, nil))
	s, err := server.New(j.Dir, &j.Options)
	if err != nil {
		return err
	}
	if j.Profile != "" {
		_ = s.WaitReady(ctx) // The log has the failures.
		f, err := os.Create(j.Profile + ".server")
		if err == nil {
			err = pprof.StartCPUProfile(f)
		}
		if err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	var o server.ServeOptions
	for _, l := range []*net.Listener{&o.HTTP, &o.GRPC} {
		*l, err = net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
	}
	if err := s.Serve(ctx, o); err != nil {
		return err
	}
	return s.Close()
}

// logBuffer collects a server's log, which is JSON.
type logBuffer struct {
	mu    sync.Mutex
	lines []string
	over  bool
}

func (j *logBuffer) Write(line []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, strings.TrimSpace(string(line)))
	return len(line), nil
}

func (j *logBuffer) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return strings.Join(j.lines, "\n")
}

// await returns the first record that has all the parts.
func (j *logBuffer) await(t testing.TB, parts ...string) (record map[string]any) {
	t.Helper()
	for end, next := time.Now().Add(patience), 0; time.Now().Before(end); time.Sleep(5 * time.Millisecond) {
		j.mu.Lock()
		lines, over := j.lines[next:], j.over
		j.mu.Unlock()
		next += len(lines)
	search:
		for _, line := range lines {
			for _, part := range parts {
				if !strings.Contains(line, part) {
					continue search
				}
			}
			require.NoError(t, json.Unmarshal([]byte(line), &record), line)
			return record
		}
		if over {
			break
		}
	}
	t.Fatalf("the server did not log %q", parts)
	return nil
}

func (j *logBuffer) showOnFailure(t testing.TB) {
	t.Cleanup(func() {
		if t.Failed() || harness.Real() {
			t.Logf("the server's log:\n%.20000s", j)
		}
	})
}

// process is a server in another process.
type process struct {
	*client
	log  *logBuffer
	cmd  *exec.Cmd
	wait func() error
}

func launch(t testing.TB, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{log: new(logBuffer), cmd: cmd}
	stderr := harness.Must(cmd.StderrPipe())(t)
	require.NoError(t, cmd.Start())
	p.wait = sync.OnceValue(func() error {
		for lines := bufio.NewScanner(stderr); lines.Scan(); {
			_, _ = p.log.Write(lines.Bytes())
		}
		p.log.mu.Lock()
		p.log.over = true
		p.log.mu.Unlock()
		return cmd.Wait()
	})
	go func() { _ = p.wait() }()
	p.log.showOnFailure(t)
	t.Cleanup(func() {
		if !harness.Unix {
			_ = cmd.Process.Kill()
			_ = p.wait()
			return
		}
		_ = cmd.Process.Signal(syscall.SIGTERM)
		defer time.AfterFunc(20*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
		require.NoError(t, p.wait(), "SIGTERM must end the server with status 0")
	})
	p.client = dial(t, p.log.await(t, `"protocol":"http"`)["address"].(string), p.log.await(t, `"protocol":"grpc"`)["address"].(string), nil)
	return p
}

func (p *process) loaded(t testing.TB) *process {
	t.Helper()
	p.log.await(t, "the repository is loaded")
	return p
}

func needChildren(t testing.TB) {
	t.Helper()
	if testing.Short() && runtime.GOARCH != "amd64" {
		t.Skip("starts child processes, which an emulated test cannot")
	}
}

// onGPU starts this binary as a server, on the GPU or the fake.
func onGPU(t testing.TB, dir string, o server.Options) *process {
	t.Helper()
	needChildren(t)
	cmd := exec.Command(harness.Must(os.Executable())(t))
	cmd.Env = append(os.Environ(), envServe+"="+string(harness.Must(json.Marshal(job{dir, o, flag.Lookup("test.cpuprofile").Value.String()}))(t)))
	return launch(t, cmd)
}

var buildCommand = sync.OnceValues(func() (string, error) {
	return harness.Program("PURETRT_TEST_SERVER", "../../server/cmd/puretrt-server", scratch)
})

func fakeOnly(t *testing.T) {
	t.Helper()
	needChildren(t)
	if harness.Real() {
		t.Skip("does not need the GPU's time: run it with PURETRT_TEST_GPU=fake")
	}
}

// command returns puretrt-server with no GPU in sight.
func command(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	fakeOnly(t)
	harness.NothingToRace(t, "the command is built without the detector")
	cmd := exec.Command(harness.Must(buildCommand())(t), args...)
	cmd.Env = append(withoutFake[:len(withoutFake):len(withoutFake)], "CUDA_VISIBLE_DEVICES=", "PURETRT_LINE=", "PURETRT_SERVER_TOKEN=")
	return cmd
}

// onCPU starts puretrt-server on ONNX Runtime, and waits for its models.
func onCPU(t *testing.T, dir string, flags ...string) *process {
	t.Helper()
	needFallback(t)
	return launch(t, command(t, append([]string{"--models", dir, "--http", ":0", "--grpc", ":0", "--fallback"}, flags...)...)).loaded(t)
}

func needFallback(t *testing.T) {
	t.Helper()
	if _, err := session.FallbackVersion(); err != nil {
		t.Skipf("needs ONNX Runtime: run puretrt install onnxruntime (%.200v)", err)
	}
}

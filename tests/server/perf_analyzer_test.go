package server_test

import (
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/server"
	"github.com/puretrt/puretrt/tests/harness"
)

// perfAnalyzer runs NVIDIA's perf_analyzer, and returns its report.
func perfAnalyzer(t *testing.T, p *process, protocol string, args ...string) string {
	t.Helper()
	if output, err := exec.Command("perf_analyzer", "--version").CombinedOutput(); err != nil {
		t.Skipf("perf_analyzer has NOT been checked: it needs glibc 2.38, and the task test installs it (%v: %.200s)", err, output)
	}
	address := map[string]string{"http": p.httpAddress, "grpc": p.grpcAddress}[protocol]
	// It stops once the rate is stable, which on a busy machine needs a wide margin.
	args = append(args, "-i", protocol, "-u", address, "--input-data", "zero", "--measurement-interval", "300", "--stability-percentage", "999")
	cmd := exec.CommandContext(t.Context(), "perf_analyzer", args...)
	cmd.Env = append(os.Environ(), "no_proxy=127.0.0.1", "no_grpc_proxy=127.0.0.1")
	output, err := cmd.CombinedOutput()
	t.Logf("%s", output)
	require.NoError(t, err)
	return string(output)
}

// checkPerfAnalyzer checks the server-side figures for requests of two rows, over both transports, and returns the last report.
func checkPerfAnalyzer(t *testing.T, p *process, model string, args ...string) (report string) {
	t.Helper()
	for _, protocol := range []string{"http", "grpc"} {
		report = perfAnalyzer(t, p, protocol, append([]string{"-m", model, "-b", "2", "--concurrency-range", "4"}, args...)...)
		figure := func(pattern string) int {
			match := regexp.MustCompile(`(?s)Server:.*?` + pattern).FindStringSubmatch(report)
			require.NotNil(t, match, pattern)
			return harness.Must(strconv.Atoi(match[1]))(t)
		}
		requests, batches := figure(`Successful request count: (\d+)`), figure(`Execution count: (\d+)`)
		assert.Equal(t, 2*requests, figure(`Inference count: (\d+)`))
		assert.Positive(t, batches)
		assert.LessOrEqual(t, batches, requests)
		assert.Positive(t, figure(`compute(?: infer)? (\d+) usec`))
		assert.GreaterOrEqual(t, figure(`Avg request latency: (\d+) usec`), figure(`queue (\d+) usec`)+figure(`compute(?: infer)? (\d+) usec`))
	}
	return report
}

func TestPerfAnalyzer(t *testing.T) {
	fakeOnly(t)
	dir := files{
		"m/config.pbtxt":     []byte("max_batch_size: 8 dynamic_batching {}"),
		"twice/config.pbtxt": ensemble(rowsOfTwo, "m x=x > y=t", "m x=t > y=y"), "twice/1/empty": nil,
	}.write(t, oneModel(t))
	p := onGPU(t, dir, server.Options{}).loaded(t)
	checkPerfAnalyzer(t, p, "m")
	assert.Regexp(t, `(?s)Composing models:.*m, version: 1.*Inference count: [1-9]`, checkPerfAnalyzer(t, p, "twice"))
}

package server_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/server"
	"github.com/puretrt/puretrt/tests/harness/fake"
)

func TestAnswersWhileTheEnginesBuild(t *testing.T) {
	needFallback(t)
	const labels = `{model="double",version="1"}`
	dir := files{"double/1/model.onnx": scale(2), "double/config.pbtxt": []byte("dynamic_batching {}")}.write(t, "")
	start := func(t *testing.T) (m mounted, ask func()) {
		m = mount(t, dir, server.Options{BuildInBackground: true, Settings: map[string]string{"trt_engine_cache_path": t.TempDir()}}, false)
		require.NoError(t, m.WaitReady(t.Context()))
		return m, func() {
			y, _, err := m.ask(t.Context(), false, "double", 3)
			require.NoError(t, err)
			assert.EqualValues(t, 6, y)
		}
	}
	t.Run("during the build", func(t *testing.T) {
		t.Setenv(fake.EnvBuildDelay, "600000")
		m, ask := start(t)
		ask()
		assert.EqualValues(t, 1, m.metric(t, "puretrt_engines_building"+labels))
		assert.EqualValues(t, 1, m.metric(t, "puretrt_fallback_batches_total"+labels))
	})
	t.Run("after it", func(t *testing.T) {
		m, ask := start(t)
		require.Eventually(t, func() bool { return m.metric(t, "puretrt_engines_building"+labels) == 0 }, time.Minute, 10*time.Millisecond)
		ask()
		assert.Zero(t, m.metric(t, "puretrt_engines_failed"+labels))
		assert.Zero(t, m.metric(t, "puretrt_fallback_batches_total"+labels))
	})
}

func TestAnEnsembleIsServedInTheBackgroundWithoutAGPU(t *testing.T) {
	dir := files{"two/1/model.onnx": scale(2), "e/config.pbtxt": ensemble(rowsOfTwo, "two x=x > y=a", "two x=a > y=y")}.write(t, "")
	p := onCPU(t, dir, "--build-in-background")
	p.expect(t, 200, `"data":[12,4]`, "POST /v2/models/e/infer", rowJSON(3))
	p.expect(t, 200, "KIND_CPU", "GET /v2/models/two/config", "")
}

package abi_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
)

func TestParseLine(t *testing.T) {
	for s, want := range map[string]abi.Line{"8": abi.Line8, " 10\n": abi.Line10, "11": abi.Line11, "RTX": abi.LineRTX} {
		got, err := abi.ParseLine(s)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	for _, s := range []string{"", "9", "10.16"} {
		_, err := abi.ParseLine(s)
		assert.ErrorContains(t, err, "8, 10, 11 or rtx")
	}
}

func TestDecodeVersion(t *testing.T) {
	for n, want := range map[int]string{8503: "8.5.3", 8600: "8.6.0", 9301: "9.3.1", 100001: "10.0.1", 101501: "10.15.1", 110201: "11.2.1", 120000: "12.0.0"} {
		assert.Equal(t, version(t, want), abi.DecodeVersion(false, n))
	}
	assert.Equal(t, abi.Version{Line: abi.LineRTX, Major: 1, Minor: 7, Patch: 1}, abi.DecodeVersion(true, 10701))
}

func TestKnownMinorsNeedNoNote(t *testing.T) {
	for _, s := range []string{"8.5.0", "8.6.2", "10.0.0", "10.14.0", "10.16.9", "11.1.3", "1.4.2", "1.6.0"} {
		tab := table(t, s)
		assert.Empty(t, tab.Note(), s)
		assert.Equal(t, version(t, s), tab.Version())
	}
	assert.Equal(t, table(t, "10.14.1").Vtable("IParser"), table(t, "10.14.0").Vtable("IParser"))
	assert.Equal(t, table(t, "8.6.1").Vtable("IPluginRegistry"), table(t, "8.6.2").Vtable("IPluginRegistry"))
	assert.Equal(t, table(t, "1.4.0").Vtable("ILogger"), table(t, "1.4.2").Vtable("ILogger"))
}

func TestNewerMinorsRunWithANote(t *testing.T) {
	for s, base := range map[string]string{"10.17.0": "10.16.1", "11.5.0": "11.1.0", "1.7.1": "1.6.1"} {
		tab := table(t, s)
		assert.Contains(t, tab.Note(), s)
		assert.Contains(t, tab.Note(), base)
		assert.Equal(t, table(t, base).Vtable("VCudaEngine"), tab.Vtable("VCudaEngine"))
	}
}

func TestUntestedReleasesNeedConsent(t *testing.T) {
	for s, base := range map[string]string{
		"7.2.3": "8.5.1", "8.4.3": "8.5.1", "8.7.0": "8.6.1", "9.3.0": "8.6.1", "12.0.0": "11.1.0",
		"1.2.0": "1.3.0", "1.8.0": "1.6.1", "2.0.0": "1.6.1",
	} {
		_, err := abi.Resolve(version(t, s), false)
		assert.ErrorContains(t, err, "PURETRT_ALLOW_UNTESTED")
		assert.ErrorContains(t, err, s)

		tab, err := abi.Resolve(version(t, s), true)
		require.NoError(t, err)
		assert.Contains(t, tab.Note(), base)
		assert.Equal(t, table(t, base).Vtable("VCudaEngine"), tab.Vtable("VCudaEngine"))
	}
}

func TestNonsenseIsAlwaysRefused(t *testing.T) {
	for _, v := range []abi.Version{{}, abi.DecodeVersion(false, -1), abi.DecodeVersion(true, 0), {Line: abi.Line8, Major: 10}} {
		_, err := abi.Resolve(v, true)
		assert.ErrorContains(t, err, "not a TensorRT version")
	}
}

func TestReleasesAreInOrder(t *testing.T) {
	var lines []abi.Line
	var last abi.Version
	for _, v := range abi.Releases() {
		if v.Line != last.Line {
			lines = append(lines, v.Line)
		} else {
			assert.Greater(t, v.Minor*100+v.Patch, last.Minor*100+last.Patch)
		}
		last = v
	}
	assert.Equal(t, []abi.Line{abi.Line8, abi.Line10, abi.Line11, abi.LineRTX}, lines)
}

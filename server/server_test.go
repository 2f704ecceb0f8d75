package server_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/puretrt/puretrt/server"
	"github.com/puretrt/puretrt/server/inference"
)

// The tests that serve models are in tests/server.

func TestNewNeedsAWayToBuild(t *testing.T) {
	_, err := server.New(t.TempDir(), nil)
	require.ErrorContains(t, err, "BuildMain")
	s, err := server.New(t.TempDir(), &server.Options{BuildInProcess: true})
	require.NoError(t, err)
	assert.NoError(t, s.WaitReady(t.Context()))
	assert.NoError(t, s.Close())
	assert.NoError(t, s.Close())
}

func TestProtocolLeavesGlobalNamesFree(t *testing.T) {
	name := new(inference.ModelInferRequest).ProtoReflect().Descriptor().FullName()
	assert.EqualValues(t, "inference.ModelInferRequest", name)
	assert.Zero(t, protoregistry.GlobalFiles.NumFilesByPackage("inference"))
	_, err := protoregistry.GlobalTypes.FindMessageByName(name)
	assert.ErrorIs(t, err, protoregistry.NotFound)
}

// Package tests holds the small models that the test suites share, so that a
// test binary needs no files beside it.
package tests

import "embed"

// Data has the folder testdata.
//
//go:embed testdata
var Data embed.FS

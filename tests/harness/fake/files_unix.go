//go:build !windows

package fake

import (
	"strconv"

	"github.com/puretrt/puretrt/abi"
)

func cudaFile(stem string) string { return "lib" + stem + ".so.13" }

func offerDriver(Dirs) error { return nil }

func sonameVersion(v abi.Version) string { return strconv.Itoa(v.Major) }

func (d Dirs) loadedDriver() string { return d.driver }

//go:build !windows

package harness

// Unix says that there are signals, permission bits and symbolic links.
const Unix = true

const exeSuffix = ""

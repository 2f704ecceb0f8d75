package loader

import (
	"debug/pe"
	"fmt"
	"io"
	"os"

	"github.com/puretrt/puretrt/internal/sharedlib"
)

func forAnotherCPU(f *os.File) bool {
	dll, err := pe.NewFile(f)
	return err == nil && dll.Machine != pe.IMAGE_FILE_MACHINE_AMD64
}

// linkage is what a DLL's import table tells the system's loader.
type linkage struct{ needed []string }

func parseLinkage(r *os.File, size int64) (linkage, error) {
	if err := checkImage(r, size); err != nil {
		return linkage{}, err
	}
	needed, err := sharedlib.Imports(r.Name())
	return linkage{needed}, err
}

func checkImage(r io.ReaderAt, size int64) error {
	f, err := pe.NewFile(r)
	if err != nil {
		return fmt.Errorf("truncated or not a DLL (%d bytes: %w); install it again", size, err)
	}
	if f.Machine != pe.IMAGE_FILE_MACHINE_AMD64 {
		return fmt.Errorf("built for machine type %#x, but this program runs on x64", f.Machine)
	}
	for _, s := range f.Sections {
		if int64(s.Offset)+int64(s.Size) > size {
			return fmt.Errorf("truncated at %d bytes; install it again", size)
		}
	}
	return nil
}

// release returns a TensorRT library's "10.16.1", or "" if it does not tell.
func (l *Library) release() string {
	n, perMajor := l.libVersion(), int32(10000)
	if n == 0 {
		return ""
	}
	if n < perMajor { // line 8
		perMajor = 1000
	}
	return fmt.Sprintf("%d.%d.%d", n/perMajor, n%perMajor/100, n%100)
}

package loader

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/puretrt/puretrt/internal/sharedlib"
)

// PrepareCUDAProvider loads the CUDA libraries that the CUDA provider beside an ONNX Runtime needs, since
// that has no search path of its own. It returns the name of the provider's CUDA runtime, or an error that names all that is missing.
func (f File) PrepareCUDAProvider() (runtime string, err error) {
	dir := filepath.Dir(realPath(f.Path))
	provider := filepath.Join(dir, cudaProviderFile)
	if !usable(provider) {
		return "", fmt.Errorf("%s is for the CPU alone: there is no %s beside it", f.Path, cudaProviderFile)
	}
	links, err := readLinkage(provider)
	if err != nil {
		return "", fmt.Errorf("open %s: %w", provider, err)
	}
	mu.Lock()
	defer mu.Unlock()
	var missing []string
	var errs []error
	for _, name := range providerNeeds(links.needed) {
		if !strings.HasPrefix(name, sharedlib.Prefix+"cu") || name == driverFile { // The driver is the system's to find.
			continue
		}
		if optionalFiles[name] != nil {
			runtime = name
		}
		if e, failed := errors.AsType[*NotFoundError](openDependency(name, provider, []string{dir}, nil)); failed {
			missing, errs = append(missing, name), append(errs, e.Causes...)
		}
	}
	if missing != nil {
		errs = append(errs, fmt.Errorf("%s lacks %s", provider, strings.Join(missing, ", ")))
	}
	if errs != nil {
		return "", errors.Join(errs...)
	}
	for _, name := range optionalFiles[runtime] {
		_ = openDependency(name, provider, []string{dir}, nil) // An operator that needs it says so.
	}
	return runtime, nil
}

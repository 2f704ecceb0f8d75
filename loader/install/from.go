package install

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// localWheels are the wheels that [Options.From] names.
type localWheels struct {
	wheels   []wheel // newest first
	platform platform
	from     string // for errors
}

func readLocalWheels(paths []string, p platform) (*localWheels, error) {
	l := &localWheels{platform: p, from: strings.Join(paths, ", ")}
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		if !info.IsDir() {
			w, err := parseWheel(path)
			if err != nil {
				return nil, err
			}
			l.wheels = append(l.wheels, w)
			continue
		}
		entries, err := os.ReadDir(path)
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			// macOS leaves a ._ file beside each file on a memory stick.
			if w, err := parseWheel(filepath.Join(path, e.Name())); err == nil && !strings.HasPrefix(e.Name(), ".") {
				l.wheels = append(l.wheels, w)
			}
		}
	}
	slices.SortStableFunc(l.wheels, func(a, b wheel) int { return compareVersions(b.version, a.version) })
	return l, nil
}

// names returns the items that there are wheels of. A wheel of the wrong version or platform counts
// too, so that the user learns why it was not installed.
func (l *localWheels) names() ([]string, error) {
	var names []string
	for _, e := range catalog {
		if slices.ContainsFunc(l.wheels, func(w wheel) bool { return w.platform != "any" && itemOf(w) == e.Name }) {
			names = append(names, e.Name)
		}
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("%s: no wheel there is of TensorRT, the CUDA runtime, nvJPEG or ONNX Runtime", l.from)
	}
	return names, nil
}

// itemOf returns the name of the item that w is the main wheel of, if any. Lines share a distribution.
func itemOf(w wheel) (name string) {
	for _, e := range catalog {
		if !slices.ContainsFunc(everyCUDA, func(cuda int) bool { return distFor(e.dist, cuda) == w.dist }) {
			continue
		}
		if e.inBounds(w.version) {
			return e.Name
		}
		name = e.Name
	}
	return name
}

// pin narrows r to the wheel that would be installed, so that another installed version does not pass for it.
func (l *localWheels) pin(ctx context.Context, r request) request {
	for _, cuda := range r.cudas {
		if w, err := l.get(ctx, r.requirement(cuda)); err == nil {
			r.version, r.cudas = w.version, []int{cuda}
			break
		}
	}
	return r
}

func (l *localWheels) get(_ context.Context, req requirement) (wheel, error) {
	var unfit string
	for _, w := range l.wheels {
		switch name := filepath.Base(w.path); {
		case w.dist != req.dist:
		case w.platform != l.platform:
			unfit += fmt.Sprintf("\n  %s is for the platform %s", name, w.platform)
		case !req.accepts(w.version) || !versionForm.MatchString(w.version):
			unfit += fmt.Sprintf("\n  %s is another version", name)
		default:
			return w, nil
		}
	}
	return wheel{}, fmt.Errorf("%w for %s on %s in %s%s", errNoMatch, req, l.platform, l.from, unfit)
}

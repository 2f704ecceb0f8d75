// Package install gets TensorRT, the CUDA runtime and ONNX Runtime from their makers' Python packages,
// and puts the libraries where package loader finds them.
//
// It downloads through the user's pip, so pip's mirrors, proxies and certificates apply. It takes
// only wheels, runs no code from them and changes no Python environment. Wheels that were downloaded
// elsewhere need no Python at all. [Bundle] copies the libraries to a program's folder, to ship with it.
package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// Options adjusts [Install]. The zero value, or nil, is the default.
type Options struct {
	// Python is the interpreter whose pip to use. The default is the first pip found in PATH.
	Python string

	// CUDA is the CUDA major version to get packages for: 12 or 13. The default suits the driver.
	CUDA int

	// From lists wheels, and folders of wheels, to install from. Neither pip nor the network is then used.
	// With no names, the newest version of each item there is installed.
	From []string

	// Platform is "linux/amd64", "linux/arm64" or "windows/amd64". The default is this machine's. The libraries
	// of another are kept apart, for [Bundle].
	Platform string

	// Progress, if set, is told how each item is getting on. It is called on Install's goroutine.
	Progress func(Event)
}

// Stage is a step in installing an item.
type Stage string

// The stages, in order. An item that is already installed reports only [Finished].
const (
	Waiting     Stage = "waiting" // for another process that is installing the same name
	Downloading Stage = "downloading"
	Unpacking   Stage = "unpacking"
	Copying     Stage = "copying" // into a bundle
	Finished    Stage = "finished"
)

// Event is a report of progress.
type Event struct {
	Name  string // as given to Install
	Stage Stage
	Done  int64 // bytes so far in this stage
	Total int64 // bytes expected, or 0 if unknown; it grows when pip starts on another file
}

// Package is an installed item.
type Package struct {
	Name    string // without a version
	Version string
	Dir     string // holds the libraries; deleting it uninstalls them
	Existed bool   // it was there already
}

// Install installs the named [Items], or the [Defaults] if there are none, where package loader finds them.
// A name may end in a version or the start of one, as in "rtx==1.4". Versions live side by side.
//
// An intact copy that fits a name is kept without using the network; otherwise the newest release
// that puretrt accepts is installed. Each item appears whole or not at all, even if the process is
// killed, and several processes may install at once. Every file of a wheel is checked against its RECORD.
//
// A bad name gives [ErrBadName] before anything is done. After that a failure does not stop the other
// items: Install returns those that succeeded, and the errors of the rest.
func Install(ctx context.Context, names []string, opts *Options) ([]Package, error) {
	in, err := newInstaller(opts)
	if err != nil {
		return nil, err
	}
	requests, err := in.requests(names)
	if err != nil {
		return nil, err
	}
	return in.installAll(ctx, requests)
}

type installer struct {
	Options
	platform platform
	root     string
	local    *localWheels // nil if wheels come through pip
	pip      []string     // the command, once found
	name     string       // the item in progress
}

func newInstaller(opts *Options) (*installer, error) {
	in := new(installer)
	if opts != nil {
		in.Options = *opts
	}
	if in.CUDA != 0 && in.CUDA != 12 && in.CUDA != 13 {
		return nil, fmt.Errorf("%w for CUDA %d: choose 12 or 13", ErrBadName, in.CUDA)
	}
	var err error
	in.platform, err = parsePlatform(in.Platform)
	if err != nil {
		return nil, err
	}
	in.root, err = in.platform.installDir()
	if err == nil && len(in.From) > 0 {
		in.local, err = readLocalWheels(in.From, in.platform)
	}
	if err != nil {
		return nil, fmt.Errorf("install: %w", err)
	}
	return in, nil
}

// requests parses the names, or those that stand for none.
func (in *installer) requests(names []string) (requests []request, err error) {
	switch {
	case len(names) > 0:
	case in.local == nil:
		names = in.platform.defaults()
	default:
		names, err = in.local.names()
		if err != nil {
			return nil, fmt.Errorf("install from %w", err)
		}
	}
	for _, name := range names {
		r, err := parse(name, in.CUDA, in.platform)
		if err != nil {
			return nil, err
		}
		if in.local != nil && in.CUDA == 0 {
			r = r.withEveryCUDA() // the user has chosen the wheels
		}
		requests = append(requests, r)
	}
	return requests, nil
}

func (in *installer) installAll(ctx context.Context, requests []request) ([]Package, error) {
	var packages []Package
	var errs []error
	for _, r := range requests {
		in.name = r.given
		p, err := in.install(ctx, r)
		if err != nil {
			errs = append(errs, fmt.Errorf("install %s: %w", in.name, err))
			if ctx.Err() != nil || errors.Is(err, ErrNoPip) {
				break
			}
			continue
		}
		in.report(Finished, 0, 0)
		packages = append(packages, p)
	}
	return packages, errors.Join(errs...)
}

// A meter copies files, reports the bytes of all of them together, and stops when the context ends.
type meter struct {
	ctx         context.Context
	in          *installer
	stage       Stage
	done, total int64
}

func (m *meter) copy(w io.Writer, r io.Reader) error {
	for {
		// Not CopyN, which drops the checksum error that comes with the last bytes.
		n, err := io.Copy(w, io.LimitReader(r, 4<<20))
		if n == 0 || err != nil {
			return err
		}
		m.done += n
		m.in.report(m.stage, m.done, m.total)
		if err := m.ctx.Err(); err != nil {
			return err
		}
	}
}

func (in *installer) report(stage Stage, done, total int64) {
	if in.Progress != nil {
		in.Progress(Event{in.name, stage, done, total})
	}
}

func (in *installer) install(ctx context.Context, r request) (Package, error) {
	if err := ctx.Err(); err != nil {
		return Package{}, err
	}
	if in.local != nil {
		r = in.local.pin(ctx, r)
	}
	// Looking before locking lets a read-only cache folder serve.
	if p, ok := installed(in.root, r); ok {
		return p, nil
	}
	unlock, err := in.lock(ctx, r.Name)
	if err != nil {
		return Package{}, err
	}
	defer unlock()
	if p, ok := installed(in.root, r); ok {
		return p, nil
	}

	return publish(in.root, r.Name, func(work, staged string) (manifest, error) {
		m, wheels, err := in.fetch(ctx, r, work)
		if err != nil {
			return m, err
		}
		m.Files, err = in.unpack(ctx, wheels, staged)
		if err == nil && !m.has(r.library) {
			err = fmt.Errorf("%s holds no %s; ask for another version", filepath.Base(wheels[0].path), r.library)
		}
		return m, err
	})
}

func (in *installer) lock(ctx context.Context, name string) (unlock func(), err error) {
	lock := flock.New(filepath.Join(in.root, "."+name+".lock"))
	ok := false
	err = os.MkdirAll(in.root, 0o755)
	if err == nil {
		ok, err = lock.TryLock()
	}
	if err != nil {
		return nil, fmt.Errorf("%w; set PURETRT_CACHE_DIR to a writable folder", err)
	}
	if !ok {
		in.report(Waiting, 0, 0)
		if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
			return nil, err
		}
	}
	return func() { _ = lock.Unlock() }, nil
}

var errNoMatch = errors.New("no wheel")

// fetch returns the wheels of r, the main one first.
func (in *installer) fetch(ctx context.Context, r request, work string) (manifest, []wheel, error) {
	get := (&download{installer: in, request: r, work: work}).get
	if in.local != nil {
		get = in.local.get
	}
	m := manifest{Name: r.Name}
	var wheels []wheel
	var errs []error
	for _, cuda := range r.cudas {
		w, err := get(ctx, r.requirement(cuda))
		if err == nil {
			m.Version, m.CUDA, wheels = w.version, cuda, []wheel{w}
			break
		}
		if !errors.Is(err, errNoMatch) {
			return m, nil, err
		}
		errs = append(errs, err)
	}
	if wheels == nil {
		if r.nvidia && in.local == nil {
			errs = append(errs, fmt.Errorf("TensorRT %[1]s is only on NVIDIA's package index: pip must be able to reach %[2]s or a mirror of it. "+
				"Without that, use NVIDIA's own packages or archive, or install rtx, 8 or %[1]s-lean", r.Name, nvidiaIndex))
		}
		return m, nil, errors.Join(errs...)
	}

	if r.lean != "" {
		// Some releases have none, and everything but version-compatible builds works without it.
		if w, err := get(ctx, requirement{dist: distFor(r.lean, m.CUDA), version: m.Version}); err == nil {
			wheels = append(wheels, w)
		} else if !errors.Is(err, errNoMatch) {
			return m, nil, err
		}
	}
	for _, need := range r.needs {
		dist, version, _ := strings.Cut(need, "==")
		w, err := get(ctx, requirement{dist: distFor(dist, m.CUDA), version: withCUDA(version, m.CUDA)})
		if err != nil {
			return m, nil, err
		}
		wheels = append(wheels, w)
	}
	return m, wheels, nil
}

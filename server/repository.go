package server

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/puretrt/puretrt/server/inference"
	"github.com/puretrt/puretrt/server/internal/textfile"
)

// plainName reports whether name can only be an entry of the folder that it is joined to, and not a hidden one.
func plainName(name string) bool {
	return filepath.IsLocal(name) && name[0] != '.' && len(name) <= 255 && utf8.ValidString(name) && !strings.ContainsAny(name, "/\\\x00")
}

func (s *Server) lookUp(name string) *model {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.models[name]
}

// discover returns the model of a folder in the repository, which is added if it is new.
func (s *Server) discover(name string) (*model, error) {
	if !plainName(name) {
		return nil, refuse(invalid, "%.80q is not a model's name: that is the name of a folder in the repository", name)
	}
	if info, err := os.Stat(filepath.Join(s.dir, name)); err != nil || !info.IsDir() {
		return nil, errNoModel(name)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.models[name] == nil {
		s.models[name] = newModel(s, name)
	}
	return s.models[name], nil
}

func errNoModel(name string) error { return refuse(notFound, "there is no model %.80q", name) }

// scan adds the repository's new folders, and reports whether it could be read.
func (s *Server) scan() bool {
	entries, err := os.ReadDir(s.dir)
	if err != nil {
		s.log.Warn("cannot read the repository, so the models stay as they are", "error", err)
	}
	for _, e := range entries {
		_, _ = s.discover(e.Name()) // Files and hidden folders are not models.
	}
	return err == nil
}

func (s *Server) start() {
	s.scan()
	var first sync.WaitGroup
	for _, m := range s.all() {
		m.lock <- struct{}{}
		first.Go(func() {
			defer m.unlock()
			_ = m.reload() // It logs a failure, and keeps it in the model's state.
		})
	}
	s.spawn(func() {
		first.Wait()
		close(s.started)
		s.log.Info("the repository is loaded", "path", s.dir, "versions", len(s.versions()))
	})
	if s.options.Poll > 0 {
		s.spawn(s.poll)
	}
}

func (s *Server) poll() {
	for tick := time.Tick(s.options.Poll); ; {
		select {
		case <-s.lifetime.Done():
			return
		case <-tick:
		}
		if !s.scan() {
			continue
		}
		for _, m := range s.all() {
			select {
			case m.lock <- struct{}{}:
				s.work.Go(func() {
					defer m.unlock()
					m.reloadIfChanged()
				})
			default:
			}
		}
	}
}

// Load loads a model from the repository, or brings it up to date, and waits for that.
// An ensemble's members are loaded first. If it fails, the versions that were serving go on. ctx ends the wait, and not the loading.
func (s *Server) Load(ctx context.Context, name string) error {
	return s.loadWithMembers(ctx, name, map[string]bool{})
}

func (s *Server) loadWithMembers(ctx context.Context, name string, seen map[string]bool) error {
	m, err := s.discover(name)
	if err != nil {
		return err
	}
	s.loadMembers(ctx, name, seen)
	return m.change(ctx, func() error {
		m.unloaded = false
		if err := m.reload(); err != nil {
			return refusal{err, invalid}
		}
		return nil
	})
}

// Unload answers the requests that a model has accepted, and frees it. Only [Server.Load] brings it back.
func (s *Server) Unload(ctx context.Context, name string) error {
	found, err := s.discover(name)
	m := cmp.Or(found, s.lookUp(name)) // A model whose folder has gone may still serve.
	if m == nil {
		return err
	}
	return m.change(ctx, func() error {
		m.unloaded = true
		return m.publish(&state{reason: "unloaded"})
	})
}

// mayControl checks a request of the repository extension. Only gRPC's can name a repository.
func (s *Server) mayControl(repository string) error {
	switch {
	case repository != "":
		return refuse(invalid, "this server has one repository: leave repository_name empty")
	case !s.options.Control:
		return refuse(forbidden, "the repository extension is off: start the server with --control")
	}
	return nil
}

// errOverride refuses the parameters of a load request, with which Triton takes a config and files. A plan is code, so clients may not send one.
var errOverride = refuse(invalid, "this server loads only what is in its repository, and takes no parameters for that")

type indexEntry = inference.RepositoryIndexResponse_ModelIndex

func (s *Server) index(onlyReady bool) []*indexEntry {
	s.scan()
	list := []*indexEntry{}
	for _, m := range s.all() {
		st := m.state.Load()
		for _, v := range st.versions {
			list = append(list, &indexEntry{Name: m.name, Version: v.number, State: "READY"})
		}
		switch {
		case onlyReady || st.gone:
		case st.loading:
			list = append(list, &indexEntry{Name: m.name, Version: st.pending, State: "LOADING"})
		case st.reason != "":
			list = append(list, &indexEntry{Name: m.name, Version: st.pending, State: "UNAVAILABLE", Reason: st.reason})
		}
	}
	return list
}

// listing is what a model's folder holds at one moment.
type listing struct {
	dir     string
	config  string // empty without a config.pbtxt
	numbers []int64
	// stamps change when a version's files do, or the config, or its label files.
	stamps map[int64]string
}

var errGone = errors.New("its folder is gone")

func (s *Server) list(name string) (l listing, err error) {
	root, err := filepath.EvalSymlinks(s.dir)
	if err != nil {
		return l, err
	}
	dir, err := filepath.EvalSymlinks(filepath.Join(root, name))
	if errors.Is(err, fs.ErrNotExist) {
		return l, errGone
	} else if err != nil {
		return l, err
	}
	if inside, err := filepath.Rel(root, dir); err != nil || !filepath.IsLocal(inside) {
		return l, errors.New("its folder is a link that leads out of the repository")
	}
	l.dir = dir
	l.config, err = textfile.Read(filepath.Join(dir, "config.pbtxt"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return l, err
	}
	entries, err := os.ReadDir(dir)
	l.stamps = map[int64]string{}
	common := l.config + labelStamp(dir, l.config)
	for _, e := range entries {
		n, _ := strconv.ParseInt(e.Name(), 10, 64)
		if info, err := os.Stat(filepath.Join(dir, e.Name())); err == nil && info.IsDir() && n >= 0 && strconv.FormatInt(n, 10) == e.Name() {
			l.numbers, l.stamps[n] = append(l.numbers, n), common+stamp(filepath.Join(dir, e.Name()))
		}
	}
	slices.Sort(l.numbers)
	return l, err
}

// stamp describes the files under a folder by name, size and time. It is cheap enough for every poll.
func stamp(dir string) string {
	var b strings.Builder
	walkFiles(dir, func(path string, info fs.FileInfo) { fmt.Fprintln(&b, path, info.Size(), info.ModTime().UnixNano()) })
	return b.String()
}

// digest hashes the content of the files under a folder. It tells apart what a stamp cannot: new weights
// have the size of the old, and cp -p, archives and container images can give them the same time.
func digest(dir string) [sha256.Size]byte {
	hash := sha256.New()
	walkFiles(dir, func(path string, _ fs.FileInfo) {
		if f, err := os.Open(filepath.Join(dir, path)); err == nil {
			_, _ = io.Copy(hash, f)
			_ = f.Close()
		}
	})
	return [sha256.Size]byte(hash.Sum(nil))
}

// walkFiles visits the regular files under a folder, external weights among them. It
// skips what cannot be read, since loading reports that if the model needs the file.
func walkFiles(dir string, visit func(path string, info fs.FileInfo)) {
	files := os.DirFS(dir)
	_ = fs.WalkDir(files, ".", func(path string, _ fs.DirEntry, _ error) error {
		if info, err := fs.Stat(files, path); err == nil && info.Mode().IsRegular() {
			visit(path, info)
		}
		return nil
	})
}

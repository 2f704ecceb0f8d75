package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/puretrt/puretrt/server/internal/config"
)

// model is a folder of the repository.
type model struct {
	server  *Server
	name    string
	log     *slog.Logger
	metrics modelMetrics
	state   atomic.Pointer[state]

	// lock is held while the model is loaded or unloaded, and guards the fields below.
	// It is a channel so that a caller can stop waiting for it.
	lock     chan struct{}
	unloaded bool // by request, so polls leave it alone
	// The folder's listing at the last poll and at the last attempt to load it, as text.
	lastPolled, lastLoaded string
	// The listing at that attempt. An ensemble is loaded from it again when its members change.
	listing    listing
	listingErr error
}

// state is what a model serves. It is never modified, only replaced, so requests read it without a lock.
type state struct {
	versions []*version // in rising order
	loading  bool
	gone     bool // the folder has been removed
	// pending is the number of the version that is loading or that failed to, if any.
	pending string
	reason  string // why the model, or that version, does not serve
	err     error  // of the last load
	// dependencies are those of an ensemble, as they were at its last load.
	dependencies []dependency
}

const notLoadedYet = "not loaded yet"

// find returns a version that serves, by its number or else the highest, or nil.
func (st *state) find(number string) *version {
	for _, v := range slices.Backward(st.versions) {
		if number == "" || number == v.number {
			return v
		}
	}
	return nil
}

func newModel(s *Server, name string) *model {
	m := &model{server: s, name: name, log: s.log.With("model", name), metrics: s.metrics.of(name), lock: make(chan struct{}, 1)}
	m.state.Store(&state{reason: notLoadedYet})
	return m
}

// unlock gives up the model's lock, and brings the ensembles up to date with whatever changed under it.
func (m *model) unlock() {
	<-m.lock
	m.server.reloadEnsembles()
}

// change runs f with the model's lock held. If ctx ends once f has begun, change returns and f runs on.
func (m *model) change(ctx context.Context, f func() error) error {
	select {
	case m.lock <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	done := make(chan error, 1)
	if !m.server.spawn(func() {
		err := f()
		m.unlock()
		done <- err
	}) {
		<-m.lock
		return errStopping
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// reloadIfChanged reloads the model if its folder has changed and then stayed the same for
// one poll. The wait keeps it from loading a file that is still being copied.
func (m *model) reloadIfChanged() {
	now := fmt.Sprint(m.server.list(m.name))
	if !m.unloaded && now == m.lastPolled && now != m.lastLoaded {
		_ = m.reload() // It logs a failure, and keeps it in the model's state.
	}
	m.lastPolled = now
}

// reload makes the model serve what its folder holds. If any of that fails, nothing that can still serve stops.
func (m *model) reload() error {
	m.listing, m.listingErr = m.server.list(m.name)
	m.lastLoaded = fmt.Sprint(m.listing, m.listingErr)
	if errors.Is(m.listingErr, errGone) {
		return m.publish(&state{gone: true})
	}
	return m.load()
}

// load is reload, for the folder as it was last listed.
func (m *model) load() error {
	s, old := m.server, m.state.Load().versions
	c, err := m.readConfig()
	if c.GetEnsembleScheduling() != nil {
		s.loadingEnsemble.Lock()
		defer s.loadingEnsemble.Unlock()
		err = s.findCycle(stepsOf(c), []string{m.name}, map[string]bool{})
	}
	next := &state{dependencies: s.dependencies(c, old)}
	if err == nil {
		err = m.loadVersions(c, m.listing, old, next)
		next.loading = errors.Is(err, errMemberNotReady) && slices.ContainsFunc(next.dependencies, func(d dependency) bool { return d.awaited })
	}
	if err != nil {
		for _, v := range old {
			if next.find(v.number) == nil && v.checkMembers() == nil {
				next.versions = append(next.versions, v)
			}
		}
		next.reason, next.err = err.Error(), fmt.Errorf("model %q: %w", m.name, err)
		if s.lifetime.Err() == nil && !next.loading {
			m.log.Error("cannot load the model", "error", err, "versions_serving", len(next.versions))
			m.metrics.loadFailures.Inc()
		}
	}
	slices.SortFunc(next.versions, func(a, b *version) int { return cmp.Compare(a.order, b.order) })
	if err := m.publish(next); err != nil {
		m.log.Warn("cannot close a version that was replaced", "error", err)
	}
	return next.err
}

func (m *model) readConfig() (*config.Model, error) {
	if m.listingErr != nil {
		return nil, m.listingErr
	}
	c, unused, err := config.Parse([]byte(m.listing.config))
	if err != nil {
		return nil, fmt.Errorf("config.pbtxt: %w", err)
	}
	if len(unused) > 0 {
		m.log.Warn("config.pbtxt has settings that this server does not support, and they have no effect", "settings", unused)
	}
	return c, nil
}

func (m *model) loadVersions(c *config.Model, l listing, old []*version, next *state) (failures error) {
	if c.GetEnsembleScheduling() != nil && len(l.numbers) == 0 {
		// An ensemble's version is an empty folder, which git and object stores drop.
		l.numbers, l.stamps = []int64{1}, map[int64]string{1: l.config + labelStamp(l.dir, l.config)}
	}
	wanted := c.Versions(l.numbers)
	if len(wanted) == 0 {
		return fmt.Errorf("it has no version to serve: put the model in %s/1/model.onnx or model.plan", m.name)
	}
	for _, n := range wanted {
		number := strconv.FormatInt(n, 10)
		v := &version{model: m, order: n, number: number, stamp: l.stamps[n], digest: digest(filepath.Join(l.dir, number))}
		if i := slices.IndexFunc(old, func(o *version) bool { return o.order == n && o.stamp == v.stamp && o.digest == v.digest }); i >= 0 && old[i].checkMembers() == nil {
			next.versions = append(next.versions, old[i])
			continue
		}
		m.state.Store(&state{versions: old, loading: true, pending: number, reason: "it is loading"})
		if err := v.open(c); err != nil {
			m.server.recordFatal(err)
			failures, next.pending = errors.Join(failures, fmt.Errorf("version %d: %w", n, err)), number
			continue
		}
		next.versions = append(next.versions, v)
	}
	return failures
}

// publish sends new requests to next's versions, and then closes the others, which first answer what they have accepted.
func (m *model) publish(next *state) (err error) {
	for _, v := range m.state.Swap(next).versions {
		if !slices.Contains(next.versions, v) {
			err = errors.Join(err, v.close())
			m.log.Info("unloaded", "version", v.number)
		}
	}
	return err
}

// find returns a version that serves, by its number or else the highest.
func (s *Server) find(name, number string) (*version, error) {
	m := s.lookUp(name)
	if m == nil {
		return nil, errNoModel(name)
	}
	st := m.state.Load()
	if v := st.find(number); v != nil {
		return v, nil
	}
	switch {
	case st.gone:
		return nil, errNoModel(name)
	case len(st.versions) == 0 || number == st.pending:
		return nil, refuse(unavailable, "model %q is not ready: %s", name, st.reason)
	}
	return nil, refuse(notFound, "model %q has no version %.40q loaded", name, number)
}

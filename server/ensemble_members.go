package server

import (
	"context"
	"errors"
	"slices"

	"github.com/puretrt/puretrt/server/internal/config"
)

// An ensemble never waits for its members while it loads, so no model's lock is held while another's is taken.
// It records what they were doing, and is loaded again whenever that has changed.

// dependency is what a step's model was doing when its ensemble was last loaded.
type dependency struct {
	*step
	serving *version
	awaited bool // it does not serve, but is loading or about to
}

func (s *Server) dependencyOf(st *step) dependency {
	d := dependency{step: st}
	if m := s.lookUp(st.model); m != nil {
		state := m.state.Load()
		d.serving = state.find(st.number)
		d.awaited = d.serving == nil && (state.loading || state.reason == notLoadedYet)
	}
	return d
}

// dependencies returns those of a config, which may be nil, and of the versions that may outlive it.
func (s *Server) dependencies(c *config.Model, old []*version) (list []dependency) {
	for _, st := range slices.Concat(stepsOf(c), (&state{versions: old}).steps()) {
		list = append(list, s.dependencyOf(st))
	}
	return list
}

// steps returns those of the ensembles that a model serves or, if it serves nothing, of the one that it last tried to.
func (st *state) steps() (steps []*step) {
	for _, v := range st.versions {
		if v.ensemble != nil {
			steps = append(steps, v.ensemble.steps...)
		}
	}
	if len(st.versions) == 0 {
		for _, d := range st.dependencies {
			steps = append(steps, d.step)
		}
	}
	return steps
}

func (m *model) membersHaveChanged() bool {
	return slices.ContainsFunc(m.state.Load().dependencies, func(d dependency) bool { return m.server.dependencyOf(d.step) != d })
}

// reloadEnsembles loads again each ensemble whose members have changed, and so on outwards. The caller holds no model's lock.
func (s *Server) reloadEnsembles() {
	for s.lifetime.Err() == nil {
		models := s.all()
		i := slices.IndexFunc(models, (*model).membersHaveChanged)
		if i < 0 {
			return
		}
		m := models[i]
		m.lock <- struct{}{}
		if m.membersHaveChanged() {
			_ = m.load() // It logs a failure, and keeps it in the model's state.
		}
		<-m.lock
	}
}

// loadMembers loads the members of the ensemble in a folder, if it is one. A member's failure is left for the ensemble to report.
func (s *Server) loadMembers(ctx context.Context, name string, seen map[string]bool) {
	seen[name] = true
	l, _ := s.list(name)
	c, _, _ := config.Parse([]byte(l.config))
	for _, st := range stepsOf(c) {
		if !seen[st.model] {
			_ = s.loadWithMembers(ctx, st.model, seen)
		}
	}
}

// closeModel closes a model after the ensembles that contain it, whose requests still need it.
func (s *Server) closeModel(m *model, seen map[*model]bool) (err error) {
	if seen[m] {
		return nil
	}
	seen[m] = true
	for _, other := range s.all() {
		if slices.ContainsFunc(other.state.Load().steps(), func(st *step) bool { return st.model == m.name }) {
			err = errors.Join(err, s.closeModel(other, seen))
		}
	}
	return errors.Join(err, m.publish(&state{reason: "the server is stopping"}))
}

package trt

import "github.com/puretrt/puretrt/internal/native"

func init() {
	native.ChangeEngine = func(engine any, change func() error) error {
		e := engine.(*Engine)
		e.mu.Lock()
		defer e.mu.Unlock()
		// Even a change that fails may have been made in part.
		defer e.changes.Add(1)
		return change()
	}
}

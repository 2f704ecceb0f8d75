//go:build !windows

package measure

import "time"

// A stopwatch measures the time since it was started.
type stopwatch struct{ start time.Time }

func startStopwatch() stopwatch { return stopwatch{time.Now()} }

func (s stopwatch) elapsed() time.Duration { return time.Since(s.start) }

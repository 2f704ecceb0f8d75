package main

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"
)

// plainInterval is the least time between two lines about one task, where there are no bars.
const plainInterval = 5 * time.Second

// progress shows nested tasks on standard error: as bars on a terminal, and as plain lines
// elsewhere. Logs written to it appear above the bars. It is safe for concurrent use.
type progress struct {
	mu       sync.Mutex
	terminal bool
	bars     *mpb.Progress // nil while there is no task
	tasks    map[string]*task
	printed  time.Time
}

type task struct {
	depth int
	bytes bool
	bar   *mpb.Bar
}

// display is the progress of this process, which has only one standard error.
var display = &progress{
	terminal: term.IsTerminal(int(os.Stderr.Fd())) && os.Getenv("TERM") != "dumb",
	tasks:    map[string]*task{},
}

// update says how far a task has come. A new one goes below parent, which may be empty.
// Its steps are bytes or else plain counts, and a total of 0 is unknown.
func (p *progress) update(name, parent string, done, total int64, bytes bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.tasks[name] == nil {
		p.start(name, parent, bytes)
	}
	if t := p.tasks[name]; t.bar != nil {
		t.bar.SetTotal(total, false)
		t.bar.SetCurrent(done)
	} else if time.Since(p.printed) >= plainInterval {
		p.printf("%s: %s", t.label(name), t.fraction(done, total))
	}
}

func (p *progress) start(name, parent string, bytes bool) {
	t := &task{bytes: bytes}
	if above := p.tasks[parent]; above != nil {
		t.depth = above.depth + 1
	}
	p.tasks[name] = t
	if !p.terminal {
		// A build has thousands of inner phases, which would swamp a log.
		if t.depth <= 1 {
			p.printf("%s", t.label(name))
		}
		return
	}
	if p.bars == nil {
		p.bars = mpb.New(mpb.WithOutput(os.Stderr), mpb.WithWidth(30))
	}
	counter := decor.Any(func(s decor.Statistics) string { return t.fraction(s.Current, s.Total) })
	// With a total of 0 at first, the bar does not complete by itself.
	t.bar = p.bars.AddBar(0, mpb.PrependDecorators(decor.Name(t.label(name), decor.WCSyncSpaceR)), mpb.AppendDecorators(counter))
}

func (p *progress) finish(name string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.drop(name)
}

// close ends every task. Later logs go straight to standard error.
func (p *progress) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for name := range p.tasks {
		p.drop(name)
	}
}

func (p *progress) drop(name string) {
	if t := p.tasks[name]; t != nil && t.bar != nil {
		t.bar.Abort(true)
	}
	delete(p.tasks, name)
	if len(p.tasks) == 0 && p.bars != nil {
		p.bars.Wait()
		p.bars = nil
	}
}

func (p *progress) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bars != nil {
		return p.bars.Write(text)
	}
	return os.Stderr.Write(text)
}

func (p *progress) printf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
	p.printed = time.Now()
}

func (t *task) label(name string) string { return strings.Repeat("  ", t.depth) + escape(name) }

func (t *task) fraction(done, total int64) string {
	format := func(n int64) string { return fmt.Sprint(n) }
	if t.bytes {
		format = formatSize
	}
	switch {
	case total > 0:
		return format(done) + " / " + format(total)
	case done > 0:
		return format(done)
	}
	return ""
}

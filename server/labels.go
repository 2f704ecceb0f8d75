package server

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/puretrt/puretrt/server/internal/config"
	"github.com/puretrt/puretrt/server/internal/textfile"
)

// readLabels returns the lines of each output's label_filename, which is in the model's folder dir. Line n names class n.
func readLabels(dir string, c *config.Model) (map[string][]string, error) {
	labels := map[string][]string{}
	for _, out := range c.GetOutput() {
		name := out.GetLabelFilename()
		if name == "" {
			continue
		}
		if !filepath.IsLocal(name) {
			return nil, fmt.Errorf("config.pbtxt: the label_filename %q of output %q is outside the model's folder", name, out.GetName())
		}
		text, err := textfile.Read(filepath.Join(dir, name))
		if err != nil {
			return nil, fmt.Errorf("the label_filename of output %q: %w", out.GetName(), err)
		}
		if i := strings.IndexAny(text, "\x00"+string(utf8.RuneError)); i >= 0 {
			return nil, fmt.Errorf("line %d of the label file %s is not text: save the file as UTF-8, or as UTF-16 with a byte order mark", 1+strings.Count(text[:i], "\n"), name)
		}
		for line := range strings.Lines(text) {
			labels[out.GetName()] = append(labels[out.GetName()], strings.TrimSpace(line))
		}
	}
	return labels, nil
}

// labelStamp changes when the label files that a config names do. Loading reports whatever is wrong with either.
func labelStamp(dir, configText string) string {
	if !strings.Contains(configText, "label_filename") {
		return ""
	}
	c, _, _ := config.Parse([]byte(configText))
	labels, err := readLabels(dir, c)
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %v", labels, err)))
}

// labelsOf returns an output's labels. An ensemble without its own has those of the member that gives the output.
func (v *version) labelsOf(output string) []string {
	if labels, ok := v.labels[output]; ok || v.ensemble == nil {
		return labels
	}
	st := v.ensemble.writers[output]
	for key, name := range st.outputs {
		if member, err := v.ensemble.member(st); err == nil && name == output {
			return member.labelsOf(key)
		}
	}
	return nil
}

// classify replaces the outputs for which the request has the parameter classification with their top classes.
func (x *exchange) classify() error {
	for _, out := range x.response.Outputs {
		if out.Classes == 0 {
			continue
		}
		if err := x.response.Classify(out, x.version.maxBatchSize > 0, x.version.labelsOf(out.Name), x.memory.add); err != nil {
			return err
		}
	}
	return nil
}

package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"
)

// escape replaces control and invisible characters by Go escapes. Names come from files that anybody
// may have written, and must not drive the terminal.
func escape(s string) string {
	quoted := strconv.QuoteToGraphic(s)
	return unescapePunctuation.Replace(quoted[1 : len(quoted)-1])
}

var unescapePunctuation = strings.NewReplacer(`\\`, `\`, `\"`, `"`)

// escapeLines is escape for a message of several lines.
func escapeLines(s string) string {
	lines := strings.Split(strings.ReplaceAll(s, "\t", "  "), "\n")
	for i, line := range lines {
		lines[i] = escape(line)
	}
	return strings.Join(lines, "\n")
}

// page collects text in aligned columns, and escapes every cell.
type page struct{ text bytes.Buffer }

// row adds a line of cells.
func (p *page) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = escape(fmt.Sprint(cell))
	}
	p.text.WriteString(strings.Join(texts, "\t") + "\n")
}

// linef adds a line outside the columns.
func (p *page) linef(format string, args ...any) { p.row(fmt.Sprintf(format, args...)) }

// paragraph adds a message of several lines, each after indent.
func (p *page) paragraph(indent, message string) {
	for line := range strings.SplitSeq(escapeLines(strings.TrimRight(message, "\n")), "\n") {
		p.row(indent + line)
	}
}

// heading starts a section.
func (p *page) heading(title string) {
	if p.text.Len() > 0 {
		p.row()
	}
	p.row(title)
}

// String aligns the columns.
func (p *page) String() string {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = columns.Write(p.text.Bytes()) // A strings.Builder cannot fail.
	_ = columns.Flush()
	return text.String()
}

// print ends the display of progress, and writes the page to standard output.
func (p *page) print() error {
	display.close()
	_, err := os.Stdout.WriteString(p.String())
	return err
}

// linePage returns a page that starts with one line.
func linePage(format string, args ...any) *page {
	p := new(page)
	p.linef(format, args...)
	return p
}

// printResult prints a subcommand's result: the page or, with asJSON, v. It escapes the control characters that JSON lets through.
func printResult(p *page, asJSON bool, v any) error {
	if !asJSON {
		return p.print()
	}
	display.close()
	var raw, safe bytes.Buffer
	encoder := json.NewEncoder(&raw)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(v); err != nil {
		return err
	}
	for _, r := range raw.String() {
		if r <= '~' || unicode.IsGraphic(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	_, err := safe.WriteTo(os.Stdout)
	return err
}

func formatSize(n int64) string {
	if n < 1024 {
		return fmt.Sprintf("%d B", n)
	}
	size, unit := float64(n)/1024, 0
	for ; size >= 1024; unit++ {
		size /= 1024
	}
	return fmt.Sprintf("%.1f %ciB", size, "KMGTPE"[unit])
}

// count writes a number with its noun, as in "1 entry" or "2 entries".
func count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

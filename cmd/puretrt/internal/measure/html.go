package measure

import (
	"cmp"
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"math"
	"slices"
	"strconv"
)

//go:embed report.html
var reportPage string

// The plotting area of a chart, in the units of report.html's SVGs.
const (
	plotLeft, plotRight, plotTop, plotBottom = 70.0, 500.0, 16.0, 250.0
	barWidth, barPitch                       = 560.0, 40
	maxBars                                  = 12
)

// Colours that stay apart for colour-blind readers.
var palette = []string{"#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#777777"}

// Figure writes a number with about four significant digits, and no exponent.
func Figure(v float64) string {
	decimals := 0
	if v > 0 {
		decimals = min(max(3-int(math.Floor(math.Log10(v))), 0), 4)
	}
	return strconv.FormatFloat(v, 'f', decimals, 64)
}

// Slowest returns up to n layers, the slowest first.
func (p *Profile) Slowest(n int) []Layer {
	sorted := slices.SortedStableFunc(slices.Values(p.Layers), func(a, b Layer) int { return cmp.Compare(b.Total, a.Total) })
	return sorted[:min(n, len(sorted))]
}

type (
	lineChart struct {
		Title, XLabel, YLabel string
		XTicks, YTicks        []mark
		Series                []series
	}
	series struct {
		Name, Colour string
		Points       []mark
	}
	mark struct {
		X, Y  float64
		Label string
	}
	barChart struct {
		Title  string
		Height int
		Legend []series
		Bars   []bar
	}
	bar struct {
		Y            int
		Label, Value string
		Segments     []segment
	}
	segment struct {
		X, Width float64
		Colour   string
	}
)

// WriteHTML writes the report as one page, which needs no other file and no script.
func (r *Report) WriteHTML(w io.Writer) error {
	page := template.Must(template.New("report").Funcs(template.FuncMap{"figure": Figure, "tensors": ListTensors}).Parse(reportPage))
	return page.Execute(w, struct {
		*Report
		Lines []lineChart
		Bars  []barChart
	}{r, []lineChart{
		r.sweepChart("Throughput", "items per second", func(p Point) float64 { return p.ItemsPerSecond }),
		r.sweepChart("Median latency", "ms", func(p Point) float64 { return p.Latency.Median }),
		r.sweepChart("99th percentile of latency", "ms", func(p Point) float64 { return p.Latency.P99 }),
	}, r.barCharts()})
}

// sweepChart has batch sizes along the bottom, or the numbers of callers if there are more of those.
func (r *Report) sweepChart(title, unit string, value func(Point) float64) lineChart {
	c := lineChart{Title: title, XLabel: "batch", YLabel: unit}
	columns, lines := len(r.Batches), len(r.Batches[0].Points)
	byCallers := lines > columns
	if byCallers {
		c.XLabel, columns, lines = "concurrency", lines, columns
	}
	highest := 0.0
	for _, b := range r.Batches {
		for _, p := range b.Points {
			highest = max(highest, value(p))
		}
	}
	step := roundStep(highest / 5)
	ticks := max(math.Ceil(highest/step), 1)
	height := func(v float64) float64 { return tenths(plotBottom - (plotBottom-plotTop)*v/(ticks*step)) }
	for i := range int(ticks) + 1 {
		v := float64(i) * step
		c.YTicks = append(c.YTicks, mark{Y: height(v), Label: strconv.FormatFloat(v, 'f', max(0, -int(math.Floor(math.Log10(step)))), 64)})
	}
	c.XTicks, c.Series = make([]mark, columns), make([]series, lines)
	for i, b := range r.Batches {
		for j, p := range b.Points {
			column, line, tick, name := i, j, fmt.Sprint(b.Size), fmt.Sprint("concurrency ", p.Callers)
			if byCallers {
				column, line, tick, name = j, i, fmt.Sprint(p.Callers), fmt.Sprint("batch ", b.Size)
			}
			x := tenths(plotLeft + (plotRight-plotLeft)*(float64(column)+0.5)/float64(columns))
			dot := mark{x, height(value(p)), fmt.Sprintf("batch %d, concurrency %d: %s %s", b.Size, p.Callers, Figure(value(p)), unit)}
			c.XTicks[column] = mark{X: x, Label: tick}
			c.Series[line] = series{name, palette[line%len(palette)], append(c.Series[line].Points, dot)}
		}
	}
	return c
}

// roundStep returns the first of 1, 2 or 5 times a power of ten that is at least v.
func roundStep(v float64) float64 {
	if v <= 0 {
		return 1
	}
	power := math.Pow(10, math.Floor(math.Log10(v)))
	for _, factor := range []float64{1, 2, 5} {
		if factor*power >= v {
			return factor * power
		}
	}
	return 10 * power
}

func tenths(v float64) float64 { return math.Round(v*10) / 10 }

func (r *Report) barCharts() (charts []barChart) {
	var labels []string
	var values [][]float64
	for _, b := range r.Batches {
		if s := b.Split; s != nil {
			labels, values = append(labels, fmt.Sprint("batch ", b.Size)), append(values, []float64{s.Upload.Median, s.Compute.Median, s.Download.Median})
		}
	}
	if labels != nil {
		charts = append(charts, newBarChart("Copy and compute, medians", labels, values, "upload", "compute", "download"))
	}
	for _, b := range r.Batches {
		if b.Profile == nil {
			continue
		}
		labels, values = nil, nil
		for _, l := range b.Profile.Slowest(maxBars) {
			labels, values = append(labels, l.Name), append(values, []float64{l.Mean})
		}
		charts = append(charts, newBarChart(fmt.Sprint("Slowest layers at batch ", b.Size, ", means"), labels, values))
	}
	return charts
}

func newBarChart(title string, labels []string, values [][]float64, legend ...string) barChart {
	c := barChart{Title: title, Height: barPitch * len(labels)}
	for i, name := range legend {
		c.Legend = append(c.Legend, series{Name: name, Colour: palette[i]})
	}
	longest := math.SmallestNonzeroFloat64
	for _, row := range values {
		longest = max(longest, Times(row).Sum())
	}
	for i, row := range values {
		b, x := bar{Y: barPitch * i, Label: labels[i], Value: Figure(Times(row).Sum()) + " ms"}, 0.0
		for j, v := range row {
			width := barWidth * (v / longest)
			b.Segments, x = append(b.Segments, segment{tenths(x), tenths(width), palette[j]}), x+width
		}
		c.Bars = append(c.Bars, b)
	}
	return c
}

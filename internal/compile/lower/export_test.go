package lower

import "github.com/puretrt/puretrt/internal/onnx"

// Bounds returns the least and the greatest value of each of a tensor's channels, or of all of them, and the number of axes after the channels'.
// The model's inputs are within size, and the weights have been read for ordinary ones.
func Bounds(m *onnx.Model, name string, size float64) (channels [][2]float64, spatial int) {
	g := m.Index()
	b := newPass(Target{}).newBounds(g)
	b.of(g.Lookup(name))
	clear(b.found)
	clear(b.results)
	for _, in := range m.Inputs() {
		if onnx.IsFloat(in.DataType) {
			b.found[g.Lookup(in.Name)] = within(size).everywhere()
		}
	}
	found := b.of(g.Lookup(name))
	for _, a := range found.channels {
		channels = append(channels, [2]float64{a.low, a.high})
	}
	return channels, found.spatial
}

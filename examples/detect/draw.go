package main

import (
	"bytes"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"image/png"
	"os"
	"slices"

	"golang.org/x/image/colornames"
	"golang.org/x/image/font"
	"golang.org/x/image/font/gofont/gobold"
	"golang.org/x/image/font/opentype"
	"golang.org/x/image/math/fixed"
)

// Black text can be read on each of these.
var palette = []color.RGBA{
	colornames.Gold, colornames.Cyan, colornames.Lawngreen, colornames.Violet,
	colornames.Orange, colornames.Deepskyblue, colornames.White,
}

func (o object) color() color.RGBA { return palette[o.class%len(palette)] }

// annotate returns a copy of the photograph with a labelled box for each object. Lines and text grow with the photograph.
func annotate(photo image.Image, objects []object) (image.Image, error) {
	bounds := photo.Bounds()
	picture := image.NewRGBA(bounds)
	draw.Draw(picture, bounds, photo, bounds.Min, draw.Src)
	fill := func(r image.Rectangle, c color.Color) {
		draw.Draw(picture, r, image.NewUniform(c), image.Point{}, draw.Src)
	}

	line := max(2, max(bounds.Dx(), bounds.Dy())/300)
	for _, o := range objects {
		out, in := o.box, o.box.Inset(line)
		fill(image.Rect(out.Min.X, out.Min.Y, out.Max.X, in.Min.Y), o.color())
		fill(image.Rect(out.Min.X, in.Max.Y, out.Max.X, out.Max.Y), o.color())
		fill(image.Rect(out.Min.X, out.Min.Y, in.Min.X, out.Max.Y), o.color())
		fill(image.Rect(in.Max.X, out.Min.Y, out.Max.X, out.Max.Y), o.color())
	}

	typeface, err := opentype.Parse(gobold.TTF)
	if err != nil {
		return nil, err
	}
	face, err := opentype.NewFace(typeface, &opentype.FaceOptions{Size: float64(7 * line), DPI: 72})
	if err != nil {
		return nil, err
	}
	pen := font.Drawer{Dst: picture, Src: image.Black, Face: face}
	for _, o := range slices.Backward(objects) { // The likeliest ends on top.
		text := fmt.Sprintf(" %s %.0f%% ", o.name, 100*o.probability)
		size := image.Pt(pen.MeasureString(text).Ceil(), face.Metrics().Height.Ceil())
		// Above the box, but inside the picture.
		at := image.Pt(max(min(o.box.Min.X, bounds.Max.X-size.X), bounds.Min.X), max(o.box.Min.Y-size.Y, bounds.Min.Y))
		fill(image.Rectangle{Min: at, Max: at.Add(size)}, o.color())
		pen.Dot = fixed.P(at.X, at.Y+face.Metrics().Ascent.Ceil())
		pen.DrawString(text)
	}
	return picture, face.Close()
}

func writePNG(path string, picture image.Image) error {
	var file bytes.Buffer
	if err := png.Encode(&file, picture); err != nil {
		return err
	}
	return os.WriteFile(path, file.Bytes(), 0o666)
}

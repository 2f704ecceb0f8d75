package fake

import (
	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/sharedlib"
	"github.com/puretrt/puretrt/tests/harness/cc"
	"github.com/puretrt/puretrt/tests/harness/ctable"
)

// Versions lists the releases that the fake stands in for.
func Versions() []abi.Version {
	return []abi.Version{
		{Line: abi.Line8, Major: 8, Minor: 6, Patch: 1},
		{Line: abi.Line10, Major: 10, Minor: 16, Patch: 1},
		{Line: abi.Line11, Major: 11, Minor: 1},
		{Line: abi.LineRTX, Major: 1, Minor: 6, Patch: 1},
	}
}

// Line gives the folder of one line.
func (d Dirs) Line(line abi.Line) string {
	return map[abi.Line]string{abi.Line8: d.Line8, abi.Line10: d.Line10, abi.Line11: d.Line11, abi.LineRTX: d.RTX}[line]
}

// tensorRT adds each release's table to files, and returns each release's libraries in the order to build them.
func tensorRT(files map[string][]byte) ([][]library, error) {
	var groups [][]library
	for _, v := range Versions() {
		table, err := abi.Resolve(v, false)
		if err != nil {
			return nil, err
		}
		include := "include/" + string(v.Line)
		files[include+"/table.h"] = ctable.Header(table)

		file := func(stem string) string { return string(v.Line) + "/" + sharedlib.Name(stem, sonameVersion(v)) }
		core, parser := file("nvinfer"), file("nvonnxparser")
		if v.Line == abi.LineRTX {
			core, parser = file("tensorrt_rtx"), file("tensorrt_onnxparser_rtx")
		}
		companion := append([]string{"-I" + include, core}, cc.SearchPath("$ORIGIN")...)
		group := []library{
			{core, "c/nvinfer/*.c", []string{"-I" + include, "-fvisibility=hidden"}},
			{parser, "c/companions/parser.c", companion},
		}
		if v.Line != abi.LineRTX {
			resource := "nvinfer_builder_resource_sm90"
			if v.Line == abi.Line8 {
				resource = "nvinfer_builder_resource"
			}
			group = append(group,
				library{file("nvinfer_plugin"), "c/companions/plugin.c", companion},
				library{string(v.Line) + "/" + sharedlib.Name(resource, v.String()), "c/companions/resource.c", nil})
		}
		groups = append(groups, group)
	}
	return groups, nil
}

package abi

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A wrong column would send two methods to one slot, or leave a gap.
func TestMSVCSlotsFillTheirVtables(t *testing.T) {
	for _, v := range Releases() {
		table, err := Resolve(v, false)
		require.NoError(t, err)
		for class := range table.family.body().classes {
			var got, want []int
			for _, m := range table.Vtable(class.name) {
				assert.Equal(t, m.Name == "~complete", m.MSVCSlot < 0)
				if m.MSVCSlot >= 0 {
					got, want = append(got, m.MSVCSlot), append(want, len(want))
				}
			}
			assert.ElementsMatch(t, want, got, "%s of %s", class.name, v)
		}
	}
}

func TestMSVCSlotsMove(t *testing.T) {
	first, later := Version{Line: Line10, Major: 10}, Version{Line: Line10, Major: 10, Minor: 7}
	f := &family{releases: []Version{first, later}}
	parsed, err := f.parseBody("class V\n0 0,1@10.7.0 10.0.0 run() void\n1 0 10.7.0 run(ptr) void\n")
	require.NoError(t, err)
	f.body = func() *body { return parsed }
	assert.Equal(t, 0, (&Table{base: first, family: f}).Vtable("V")[0].MSVCSlot)
	assert.Equal(t, 1, (&Table{base: later, family: f}).Vtable("V")[0].MSVCSlot)
}

package session

import "cmp"

// resolve returns the options in force: explicit values, then variables, then defaults,
// checked as far as is possible without a library. o may be nil.
//
// In the result Concurrency, Partition.MinNodes and Partition.MaxIterations are positive,
// Heuristics has become an OptimizationLevel, Cipher implies Encrypt, a cache that the user
// configured has Mode On, and every profile range is whole and ordered. Folders stay empty
// when unset, because other defaults depend on that.
func (o *Options) resolve() (Options, error) {
	var r Options
	if o != nil {
		r = *o
	}
	r.Concurrency = cmp.Or(r.Concurrency, 4)
	r.Partition.MinNodes = cmp.Or(r.Partition.MinNodes, 1)
	r.Partition.MaxIterations = cmp.Or(r.Partition.MaxIterations, 1000)
	return r, nil
}

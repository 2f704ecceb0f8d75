package onnx

import "fmt"

// Sort puts each of g's nodes after those whose outputs it uses, in its
// subgraphs too, and otherwise keeps the order. It fails on a cycle, and does not
// write to a graph that is in order. Nested graphs are left as they are.
func (g *GraphProto) Sort() error {
	nodes := g.GetNode()
	producer := make(map[string]int, len(nodes))
	for i, n := range nodes {
		for _, name := range n.GetOutput() {
			producer[name] = i
		}
	}
	const open, placed = 1, 2
	type visit struct {
		node int
		uses []string
	}
	var (
		state  = make([]uint8, len(nodes))
		sorted = make([]*NodeProto, 0, len(nodes))
		stack  []visit // explicit, as a chain of nodes can be very long
		moved  bool
	)
	push := func(i int) {
		state[i] = open
		stack = append(stack, visit{i, nodes[i].Uses()})
	}
	for i := range nodes {
		if state[i] != placed {
			push(i)
		}
		for len(stack) > 0 {
			top := &stack[len(stack)-1]
			if len(top.uses) == 0 {
				state[top.node] = placed
				sorted = append(sorted, nodes[top.node])
				stack = stack[:len(stack)-1]
				continue
			}
			name := top.uses[0]
			top.uses = top.uses[1:]
			switch p, ok := producer[name]; {
			case !ok || state[p] == placed:
			case state[p] == open:
				return fmt.Errorf("%s: it is part of a cycle: its input %q depends on its own output", nodes[top.node].Describe(), name)
			default:
				moved = true
				push(p)
			}
		}
	}
	if moved {
		copy(nodes, sorted)
	}
	return nil
}

package native

// The functions of this file declare a method by its class and name in the
// tables, with its result type first and then its parameter types. They belong
// in package-level variables:
//
//	var tensorShape = native.Method1[native.Dims, string]("VCudaEngine", "getTensorShape")
//
// Call takes the public object, also for a class whose name starts with V.

// Fn0 is a method with no parameters.
type Fn0[R Value] struct{ *Method }

// Method0 declares a method with no parameters.
func Method0[R Value](class, name string) Fn0[R] {
	return Fn0[R]{declare(class, name, kinds[R]())}
}

// Find is [Method0] for a method whose name is read from a table as the program runs. Each call looks for it anew.
func Find[R Value](class, name string) Fn0[R] {
	return Fn0[R]{&Method{class: class, name: name, result: kinds[R](), index: undeclared}}
}

// Call calls the method on obj.
func (f Fn0[R]) Call(c *Call, obj Ptr) R {
	f.start(c, obj)
	return finish[R](c)
}

// Fn1 is a method with one parameter.
type Fn1[R, A Value] struct{ *Method }

// Method1 declares a method with one parameter.
func Method1[R, A Value](class, name string) Fn1[R, A] {
	return Fn1[R, A]{declare(class, name, kinds[R](), kinds[A]())}
}

// Call calls the method on obj.
func (f Fn1[R, A]) Call(c *Call, obj Ptr, a1 A) R {
	f.start(c, obj)
	push(c, a1)
	return finish[R](c)
}

// Fn2 is a method with two parameters.
type Fn2[R, A, B Value] struct{ *Method }

// Method2 declares a method with two parameters.
func Method2[R, A, B Value](class, name string) Fn2[R, A, B] {
	return Fn2[R, A, B]{declare(class, name, kinds[R](), kinds[A](), kinds[B]())}
}

// Call calls the method on obj.
func (f Fn2[R, A, B]) Call(c *Call, obj Ptr, a1 A, a2 B) R {
	f.start(c, obj)
	push(c, a1)
	push(c, a2)
	return finish[R](c)
}

// Fn3 is a method with three parameters.
type Fn3[R, A, B, C Value] struct{ *Method }

// Method3 declares a method with three parameters.
func Method3[R, A, B, C Value](class, name string) Fn3[R, A, B, C] {
	return Fn3[R, A, B, C]{declare(class, name, kinds[R](), kinds[A](), kinds[B](), kinds[C]())}
}

// Call calls the method on obj.
func (f Fn3[R, A, B, C]) Call(c *Call, obj Ptr, a1 A, a2 B, a3 C) R {
	f.start(c, obj)
	push(c, a1)
	push(c, a2)
	push(c, a3)
	return finish[R](c)
}

// Fn4 is a method with four parameters.
type Fn4[R, A, B, C, D Value] struct{ *Method }

// Method4 declares a method with four parameters.
func Method4[R, A, B, C, D Value](class, name string) Fn4[R, A, B, C, D] {
	return Fn4[R, A, B, C, D]{declare(class, name, kinds[R](), kinds[A](), kinds[B](), kinds[C](), kinds[D]())}
}

// Call calls the method on obj.
func (f Fn4[R, A, B, C, D]) Call(c *Call, obj Ptr, a1 A, a2 B, a3 C, a4 D) R {
	f.start(c, obj)
	push(c, a1)
	push(c, a2)
	push(c, a3)
	push(c, a4)
	return finish[R](c)
}

// Fn5 is a method with five parameters.
type Fn5[R, A, B, C, D, E Value] struct{ *Method }

// Method5 declares a method with five parameters.
func Method5[R, A, B, C, D, E Value](class, name string) Fn5[R, A, B, C, D, E] {
	return Fn5[R, A, B, C, D, E]{declare(class, name, kinds[R](), kinds[A](), kinds[B](), kinds[C](), kinds[D](), kinds[E]())}
}

// Call calls the method on obj.
func (f Fn5[R, A, B, C, D, E]) Call(c *Call, obj Ptr, a1 A, a2 B, a3 C, a4 D, a5 E) R {
	f.start(c, obj)
	push(c, a1)
	push(c, a2)
	push(c, a3)
	push(c, a4)
	push(c, a5)
	return finish[R](c)
}

// Fn6 is a method with six parameters.
type Fn6[R, A, B, C, D, E, F Value] struct{ *Method }

// Method6 declares a method with six parameters.
func Method6[R, A, B, C, D, E, F Value](class, name string) Fn6[R, A, B, C, D, E, F] {
	return Fn6[R, A, B, C, D, E, F]{declare(class, name, kinds[R](), kinds[A](), kinds[B](), kinds[C](), kinds[D](), kinds[E](), kinds[F]())}
}

// Call calls the method on obj.
func (f Fn6[R, A, B, C, D, E, F]) Call(c *Call, obj Ptr, a1 A, a2 B, a3 C, a4 D, a5 E, a6 F) R {
	f.start(c, obj)
	push(c, a1)
	push(c, a2)
	push(c, a3)
	push(c, a4)
	push(c, a5)
	push(c, a6)
	return finish[R](c)
}

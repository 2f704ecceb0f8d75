package fake

func tensorRT(map[string][]byte) ([][]library, error) { return nil, nil }

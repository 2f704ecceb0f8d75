"""Checks BYTES tensors and an ensemble with NVIDIA's tritonclient. Its arguments are the HTTP and gRPC addresses."""

import sys
from typing import Any

import numpy as np
import tritonclient.grpc as grpcclient
import tritonclient.http as httpclient


def infer(module: Any, client: Any, model: str, values: list[Any], outputs: list[Any] | None = None, **how: bool) -> Any:
    array = np.array(values, dtype=object)
    x = module.InferInput("x", list(array.shape), "BYTES")
    x.set_data_from_numpy(array, **how)
    return client.infer(model, [x], outputs=outputs)


def check(module: Any, address: str) -> None:
    client, http = module.InferenceServerClient(address), module is httpclient
    config = client.get_model_config("words") if http else client.get_model_config("words", as_json=True)["config"]
    assert config["platform"] == "ensemble" and config["input"][0]["data_type"] == "TYPE_STRING", config
    steps = config["ensemble_scheduling"]["step"]
    assert [(s["model_name"], int(s["model_version"])) for s in steps] == [("tokenize", -1), ("double", -1), ("label", -1)], steps
    assert steps[0]["output_map"] == {"y": "numbers"}, steps

    blobs = [b"", b"\x00\xff\x00", b"x" * 100_000]
    assert infer(module, client, "echo", blobs).as_numpy("y").tolist() == blobs

    rows, two = [["one", "två"], ["två", "två"]], "två".encode()
    for how in [{"binary_data": False}, {}] if http else [{}]:
        result = infer(module, client, "words", rows, None, **how)
        assert result.as_numpy("y").tolist() == [[two, b"four"], [b"four", b"four"]]
        assert result.as_numpy("scores").tolist() == [[2, 4], [4, 4]]

    top = infer(module, client, "words", rows[:1], [module.InferRequestedOutput("scores", class_count=1)]).as_numpy("scores")
    assert top[0][0].endswith(b":1:second"), top


if __name__ == "__main__":
    for (name, client_module), server in zip((("http", httpclient), ("grpc", grpcclient)), sys.argv[1:], strict=True):
        check(client_module, server)
        print(name, "passed")

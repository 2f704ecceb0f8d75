"""Checks a server, or its message definitions, against NVIDIA's tritonclient."""

import argparse
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tritonclient.grpc as grpcclient
import tritonclient.http as httpclient
from google.protobuf import descriptor_pb2  # type: ignore[import-untyped]
from tritonclient.utils import InferenceServerException, triton_to_np_dtype

COLUMNS = 64


def values(datatype: str, rows: int, narrow: bool) -> Any:
    """Returns values that reach the ends of the type, or of its 32-bit kind if narrow."""
    dtype = np.dtype(triton_to_np_dtype(datatype))
    random = np.random.default_rng(rows)
    if datatype == "BOOL":
        return random.random((rows, COLUMNS)) < 0.5
    if "INT" in datatype:
        limits = np.iinfo(np.int32 if narrow and datatype == "INT64" else dtype)
        x = random.integers(limits.min, limits.max, (rows, COLUMNS), dtype=dtype)
        x[0, :2] = limits.min, limits.max
        return x
    x = random.standard_normal((rows, COLUMNS))
    return (x.astype(np.float32) if narrow else x).astype(dtype)


def refused(call: Callable[[], object], part: str) -> None:
    try:
        call()
    except InferenceServerException as error:
        assert part in str(error), error
    else:
        raise AssertionError(f"no error about {part}")


def check(module: Any, address: str, args: argparse.Namespace) -> list[str]:
    client, model, http = module.InferenceServerClient(address), args.model, module is httpclient
    plain: dict[str, bool] = {} if http else {"as_json": True}
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready(model) and client.is_model_ready(model, "1")
    assert not client.is_model_ready("absent") and not client.is_model_ready(model, "2")
    assert "binary_tensor_data" in client.get_server_metadata(**plain)["extensions"]

    metadata = client.get_model_metadata(model, **plain)
    assert metadata["versions"] == ["1"], metadata
    assert all([int(n) for n in t["shape"]] == [-1, COLUMNS] for t in metadata["inputs"]), metadata
    types: list[str] = [t["datatype"] for t in metadata["inputs"]]
    config = client.get_model_config(model, **plain)
    config = config if http else config["config"]
    assert config["max_batch_size"] == 32 and "dynamic_batching" not in config, config
    assert [t["data_type"] for t in config["input"]] == [f"TYPE_{t}" for t in types], config

    def inputs(rows: int, binary: bool = True) -> list[Any]:
        made = [module.InferInput(f"in_{t}", [rows, COLUMNS], t) for t in types]
        for t, tensor in zip(types, made, strict=True):
            # The client will not put BF16 in JSON.
            how = {"binary_data": binary or t == "BF16"} if http else {}
            tensor.set_data_from_numpy(values(t, rows, args.narrow), **how)
        return made

    def compare(result: Any, rows: int) -> None:
        for t in types:
            got, want = result.as_numpy(f"out_{t}"), values(t, rows, args.narrow)
            assert got.dtype == want.dtype and got.shape == want.shape, (t, got.dtype, got.shape)
            assert got.tobytes() == want.tobytes(), (t, got, want)

    for rows in (1, 5, 32):
        result = client.infer(model, inputs(rows), request_id=f"r{rows}")
        compare(result, rows)
        response = result.get_response(**plain)
        assert (response["id"], response["model_version"]) == (f"r{rows}", "1"), response
        if "FP32" in types:
            assert np.array_equal(result.as_numpy("doubled"), 2 * values("FP32", rows, args.narrow))

    first = f"out_{types[0]}"
    only = client.infer(model, inputs(2), model_version="1", outputs=[module.InferRequestedOutput(first)])
    assert [t["name"] for t in only.get_response(**plain)["outputs"]] == [first]
    if http:
        outputs = [module.InferRequestedOutput(f"out_{t}", binary_data=False) for t in types]
        compare(client.infer(model, inputs(3, binary=False), outputs=outputs), 3)
    for algorithm in ("gzip", "deflate") if args.compress or http else ():
        keys = ["request_compression_algorithm", "response_compression_algorithm"] if http else ["compression_algorithm"]
        compare(client.infer(model, inputs(4), **dict.fromkeys(keys, algorithm)), 4)

    if "FP32" in types:
        top = client.infer(model, inputs(2), outputs=[module.InferRequestedOutput("out_FP32", class_count=3)])
        scores = values("FP32", 2, args.narrow)
        classes = [[f"{row[i]:f}:{i}".encode() for i in np.argsort(-row)[:3]] for row in scores]
        assert top.as_numpy("out_FP32").tolist() == classes, (top.as_numpy("out_FP32"), classes)

    def count() -> int:
        return int(client.get_inference_statistics(model, **plain)["model_stats"][0]["inference_count"])

    before = count()
    client.infer(model, inputs(7))
    assert count() == before + 7

    refused(partial(client.infer, "absent", inputs(1)), "no model")
    refused(partial(client.infer, model, inputs(33)), "max_batch_size")
    refused(partial(client.infer, model, inputs(1)[1:]), "missing")
    refused(partial(client.infer, model, inputs(1), sequence_id=7), "sequence_id")
    refused(partial(client.infer, model, inputs(1), outputs=[module.InferRequestedOutput("other")]), "no output")
    refused(client.get_system_shared_memory_status, "system_shared_memory extension")

    if args.control:
        client.unload_model(model)
        assert not client.is_model_ready(model)
        client.load_model(model)
        index = client.get_model_repository_index(**plain)
        assert {"name": model, "version": "1", "state": "READY"} in (index if http else index["models"]), index
        compare(client.infer(model, inputs(1)), 1)
        refused(partial(client.load_model, model, config="{}"), "takes no parameters")
    else:
        refused(client.get_model_repository_index, "--control")
    client.close()
    return types


def compare_messages(ours: Any, theirs: Any) -> int:
    """Returns how many fields were compared."""
    fields = 0
    for message in ours:
        (other,) = [m for m in theirs if m.name == message.name]
        if message.name != "ModelConfigResponse":  # It holds bytes in place of a message.
            a, b = ({(f.name, f.number, f.type, f.label, f.type_name) for f in m.field} for m in (message, other))
            assert a == b, (message.name, a ^ b)
            fields += len(a) + compare_messages(message.nested_type, other.nested_type)
    return fields


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("messages").add_argument("descriptor", type=Path)
    serve = commands.add_parser("serve")
    for name in ("--http", "--grpc", "--model"):
        serve.add_argument(name, required=True)
    serve.add_argument("--narrow", action="store_true", help="keep 64-bit values within 32 bits")
    serve.add_argument("--compress", action="store_true", help="the server takes compressed gRPC messages")
    serve.add_argument("--control", action="store_true", help="the repository extension is on")
    args = parser.parse_args()
    if args.command == "messages":
        parse = descriptor_pb2.FileDescriptorProto.FromString
        ours, theirs = parse(args.descriptor.read_bytes()), parse(grpcclient.service_pb2.DESCRIPTOR.serialized_pb)
        assert (ours.package, ours.service[0].name) == (theirs.package, theirs.service[0].name)
        a, b = ({(m.name, m.input_type, m.output_type) for m in f.service[0].method} for f in (ours, theirs))
        assert a <= b, a - b
        print(json.dumps({"fields": compare_messages(ours.message_type, theirs.message_type)}))
        return
    for name, module in (("http", httpclient), ("grpc", grpcclient)):
        print(name, "passed:", *check(module, getattr(args, name), args))


if __name__ == "__main__":
    main()

"""onnxruntime-web's WebAssembly build, in a Node process of this worker's own."""

from __future__ import annotations

import json
import math
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from everyshape.protocol.tensor import Tensors
from everyshape.worker.errors import library_call
from everyshape.worker.runtimes.base import RuntimeService

# Each message is JSON, and then the bytes of the tensors that it lists. A request starts with the length of its JSON,
# and in a reply that is one line.
_SERVER = r"""
const fs = require("fs");
const ort = require(require.resolve("onnxruntime-web", { paths: process.argv.slice(1) }));
const ARRAYS = {
  float32: Float32Array, float64: Float64Array, float16: Uint16Array, bool: Uint8Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};
console.log = console.info = console.error;
ort.env.wasm.numThreads = 1;
ort.env.logLevel = "fatal";

function read(size) {
  const bytes = new Uint8Array(size);
  for (let done = 0, count; done < size; done += count)
    if (!(count = fs.readSync(0, bytes, done, size - done))) process.exit(0);
  return bytes.buffer;
}

function write(bytes) {
  for (let done = 0; done < bytes.length; ) done += fs.writeSync(1, bytes, done);
}

let session;
async function answer({ graph, dataFiles, tensors }, bodies) {
  if (graph) {
    await session?.release();
    session = null;
    const externalData = dataFiles.map(([path, file]) => ({ path, data: fs.readFileSync(file) }));
    session = await ort.InferenceSession.create(fs.readFileSync(graph), { externalData, logSeverityLevel: 4 });
    return [];
  }
  const feeds = {};
  tensors.forEach(({ name, type, dims }, index) => {
    feeds[name] = new ort.Tensor(type, new (ARRAYS[type] ?? Uint8Array)(bodies[index]), dims);
  });
  const outputs = await session.run(feeds);
  return session.outputNames.map((name) => outputs[name]).filter(({ type }) => type != "string");
}

(async () => {
  for (;;) {
    const request = JSON.parse(Buffer.from(read(new Uint32Array(read(4))[0])));
    let outputs = [], error = null;
    try {
      outputs = await answer(request, request.tensors.map(({ bytes }) => read(bytes)));
    } catch (raised) {
      const isTrap = raised instanceof WebAssembly.RuntimeError;
      error = (isTrap ? "WebAssembly trapped: " : "") + (raised.message ?? raised);
    }
    write(Buffer.from(JSON.stringify({ error, tensors: outputs.map(({ type, dims }) => ({ type, dims })) }) + "\n"));
    for (const { data } of outputs) write(new Uint8Array(data.buffer, data.byteOffset, data.byteLength));
  }
})();
"""


class Service(RuntimeService):
    """An inference session on one WebAssembly thread, as a page without cross-origin isolation has it."""

    def load(self, graph: str, example: Tensors) -> None:
        folder = Path(graph).absolute().parent
        if not hasattr(self, "_node"):
            command = ["node", "--eval", _SERVER, sys.prefix, str(folder)]
            self._node: Any = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        # It cannot open files by itself, so it is handed those that the graph names.
        contents = Path(graph).read_bytes()
        files = {
            file.relative_to(folder).as_posix(): str(file) for file in folder.rglob("*") if file.is_file()
        }
        named = [[name, file] for name, file in files.items() if name.encode() in contents]
        self._ask({"graph": graph, "dataFiles": named}, {})

    def run(self, inputs: Tensors) -> list[Any]:
        return self._ask({}, inputs)

    def _ask(self, request: dict[str, Any], inputs: Tensors) -> list[Any]:
        listed = [
            {"name": name, "type": tensor.dtype, "dims": tensor.array.shape, "bytes": tensor.array.nbytes}
            for name, tensor in inputs.items()
        ]
        head = json.dumps({**request, "tensors": listed}).encode()
        parts = [
            len(head).to_bytes(4, sys.byteorder),
            head,
            *(tensor.array.tobytes() for tensor in inputs.values()),
        ]
        with library_call():
            self._node.stdin.write(b"".join(parts))
            self._node.stdin.flush()
            if not (line := self._node.stdout.readline()):
                raise RuntimeError(f"Node ended with code {self._node.wait()}")
            reply = json.loads(line)
            if reply["error"] is not None:
                raise RuntimeError(reply["error"])
        return [self._read(np.dtype(each["type"]), each["dims"]) for each in reply["tensors"]]

    def _read(self, dtype: Any, dims: list[int]) -> Any:
        return np.frombuffer(self._node.stdout.read(math.prod(dims) * dtype.itemsize), dtype).reshape(dims)

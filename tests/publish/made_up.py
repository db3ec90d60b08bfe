"""Made-up results, for the code that only reads results."""

from everyshape.results.record import update_record
from everyshape.results.result import Result

HOSTILE = "<img src=x onerror=alert(1)> | **bold** [link](x) `tick` </script>\x1b[2J '\" &amp;"


def result(case, status="pass", torch="2.13.0", exporter="torchscript", opset=17, runtime="ort-cpu", **more):
    more = {"variant": "original", "versions": {"torch": torch, "runtime": "1.32.0"}, **more}
    if status == "fail":
        more = {"stage": "export", "message": "RuntimeError: it broke", **more}
    return Result(case, torch=torch, exporter=exporter, opset=opset, runtime=runtime, status=status, **more)


def blame(node, layer="translation"):
    return {"layer": layer, "node": node, "module": "", "file": "model.py", "line": 12}


def record(folder, *results):
    update_record(folder, results)
    return folder

"""Changes each constant of the decoder in turn, up and down, and lists those that no frozen chunk notices.

    python benchmarks/constants.py SCRATCH [--only PART_OF_PATH:LINE: ...] [--chunks 'FOLDER/*.bin']
        [--jobs 1] [--seconds PER_TRIAL]

A constant is a number written in a module of `nextpix.format` that decoding loads. A whole one moves by 1,
and a real one by a sixteenth. Subscripts such as `shape[1]` and error messages are left alone. A kernel
holds its own copy of a module's array, so a table's numbers are listed even if a chunk would notice.

Compiling a kernel for each change would take hours. So SCRATCH gets a copy of the package whose kernels read
their constants from a table, and each trial is a fork that imports the copy with one entry changed. It
decodes only the chunks that reach the constant, cheapest first. Run it again with the same SCRATCH to resume,
or to try new chunks on the survivors; after a change to the package, take a new one.
"""

import argparse
import ast
import contextlib
import importlib
import json
import os
import pickle
import resource
import shutil
import signal
import sys
import time
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

os.environ |= {"NEXTPIX_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}

import numba
import numpy as np
from llvmlite import binding, ir
from numba.extending import intrinsic
from tables import print_table

CHECKOUT = Path(__file__).resolve().parent.parent
FROZEN = CHECKOUT / "tests" / "frozen"
FROZEN_PACKAGE = "nextpix.format"
PATIENCE = 3  # seconds of CPU for a chunk, after which it counts as hanging
MOST_BYTES = 8 << 30

# What the copy calls, as `_trial`. A slot is a constant, or a kernel's use of a named one.
TABLES = {"whole": np.zeros(1 << 14, np.int64), "real": np.zeros(1 << 14), "seen": np.zeros(1 << 14, "u1")}
change = (None, 0)  # slot and direction


def changed(slot, value):
    if slot != change[0]:
        return value
    return value + change[1] * ((abs(value) or 1) / 16 if isinstance(value, float) else 1)


def used(slot, value):
    TABLES["seen"][slot] = 1
    return changed(slot, value)


def bind(slot, value):
    TABLES["real" if isinstance(value, (float, np.floating)) else "whole"][slot] = changed(slot, value)


def table_reader(name, kind):
    def place(builder, table, item, slot):
        symbol = builder.module.globals.get(f"trial_{table}")
        return builder.gep(symbol or ir.GlobalVariable(builder.module, item, f"trial_{table}"), [slot])

    def emit(context, builder, signature, arguments):
        builder.store(ir.IntType(8)(1), place(builder, "seen", ir.IntType(8), *arguments))
        return builder.load(place(builder, name, context.get_value_type(kind), *arguments))

    return intrinsic(lambda typing, slot: (kind(numba.int64), emit))


read_whole, read_real = table_reader("whole", numba.int64), table_reader("real", numba.float64)


class Constant(NamedTuple):
    file: str
    line: int
    column: int
    function: str
    text: str


class Rewriter(ast.NodeTransformer):
    """Makes one module take its constants from this script. `slots` gets a Constant, or None, for each."""

    def __init__(self, file, names, slots):
        self.file, self.names, self.slots = file, names, slots
        self.function, self.is_compiled, self.bindings = "", False, []

    def slot(self, node, text=None):
        self.slots.append(text and Constant(self.file, node.lineno, node.col_offset, self.function, text))
        return len(self.slots) - 1

    def from_table(self, slot, text, value):
        self.bindings += ast.parse(f"_trial.bind({slot}, {text})").body
        read = f"_trial.read_{'real' if isinstance(value, (float, np.floating)) else 'whole'}({slot})"
        return ast.parse(f"_trial.np.float32({read})" if type(value) is np.float32 else read).body[0].value

    def visit_Module(self, node):
        self.generic_visit(node)
        first = sum(
            isinstance(each, ast.Expr) or getattr(each, "module", "") == "__future__"
            for each in node.body[:2]
        )
        node.body[first:] = [*ast.parse("import __main__ as _trial").body, *node.body[first:], *self.bindings]
        return node

    def visit_FunctionDef(self, node):
        decorators = {ast.unparse(each).rpartition(".")[2] for each in node.decorator_list}
        outside = self.function, self.is_compiled
        if "intrinsic" not in decorators:
            self.function = self.function or node.name
            node.args.defaults = list(map(self.visit, node.args.defaults))
            self.is_compiled |= bool(decorators & {"kernel", "inline", "driven", "register"})
            node.body = self.generic_visit(ast.Module(node.body, [])).body
            self.function, self.is_compiled = outside
        return node

    def visit_Constant(self, node):
        if type(node.value) not in (int, float):
            return node
        text = repr(node.value)
        slot = self.slot(node, text)
        if self.is_compiled:
            return self.from_table(slot, text, node.value)
        return ast.parse(f"_trial.used({slot}, {text})").body[0].value

    def visit_Name(self, node):
        text = ast.unparse(node)
        if self.is_compiled and text.rpartition(".")[2].isupper():
            value = eval(text, self.names)
            if isinstance(value, (int, float, np.number)):
                return self.from_table(self.slot(node), text, value)
        return self.generic_visit(node)

    visit_Attribute = visit_Name

    def visit_BinOp(self, node):
        if isinstance(node.op, ast.LShift) and ast.unparse(node.left) == "1":  # the exponent says it all
            node.right = self.visit(node.right)
            return node
        return self.generic_visit(node)

    def visit_Subscript(self, node):
        node.value = self.visit(node.value)
        if ast.unparse(node.slice).strip("-0123456789,() "):
            node.slice = self.visit(node.slice)
        return node

    def visit_Raise(self, node):
        return node


def in_fork(function, *arguments):
    """Its result, or how it failed. This process never imports nextpix, so each fork does so afresh."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        with contextlib.suppress(BaseException), open(writing, "wb") as pipe:
            try:
                pickle.dump(function(*arguments), pipe)
            except Exception as error:
                pickle.dump(RuntimeError(f"{type(error).__name__}: {error}"), pipe)
        os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        result = pipe.read()
    status = os.waitpid(child, 0)[1]
    return RuntimeError(signal.Signals(os.WTERMSIG(status)).name) if status else pickle.loads(result)


def surely(function, *arguments):
    if isinstance(result := in_fork(function, *arguments), RuntimeError):
        raise result
    return result


def check(chunks):
    from frozen.chunk_files import assert_unchanged

    for chunk in chunks:
        assert_unchanged(FROZEN / chunk)


def make_copy(scratch, chunks):
    """Returns the slots."""
    check(chunks)
    shutil.copytree(CHECKOUT / "exported_models", scratch / "exported_models")
    shutil.copytree(CHECKOUT / "src", scratch / "src", ignore=shutil.ignore_patterns("__pycache__"))
    slots = []
    for name, module in sorted(sys.modules.items()):
        if name.startswith(FROZEN_PACKAGE):
            file = Path(module.__file__).relative_to(CHECKOUT / "src" / "nextpix").as_posix()
            tree = Rewriter(file, vars(module), slots).visit(ast.parse(Path(module.__file__).read_bytes()))
            (scratch / "src" / "nextpix" / file).write_text(ast.unparse(tree), encoding="utf-8")
    return slots


def measure(chunk):
    """The slots that a chunk reaches, and the seconds that it takes once its kernels are loaded."""
    check([chunk])
    start = time.process_time()
    check([chunk])
    return np.flatnonzero(TABLES["seen"]).tolist(), time.process_time() - start


def decode_changed(slot, direction, chunks):
    global change
    change = slot, direction
    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    warnings.simplefilter("ignore")
    for chunk in chunks:
        signal.setitimer(signal.ITIMER_PROF, PATIENCE)
        try:
            check([chunk])
        except Exception as error:
            return f"{chunk}: {type(error).__name__}"
    return None


def trial(job):
    """How a change was noticed, or None."""
    failure = in_fork(decode_changed, *job)
    return failure and str(failure)


def prepare_forks(scratch):
    os.environ["NUMBA_CACHE_DIR"] = numba.config.CACHE_DIR = str(scratch / "kernels")
    sys.pycache_prefix, sys.dont_write_bytecode = str(scratch / "bytecode"), False
    sys.path.insert(0, str(scratch / "src"))
    for name, table in TABLES.items():
        binding.add_symbol(f"trial_{name}", table.ctypes.data)
    for library in ("numcodecs", "onnx", "onnxruntime"):  # once, rather than in each fork
        importlib.import_module(library)
    numba.njit(lambda: 0)()


def read_log(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def log(path, *entry):
    with open(path, "a") as file:
        print(json.dumps(entry), file=file)


def chunks_by_slot(scratch, chunks, constants):
    """For each slot, the seconds of each chunk that reaches it, cheapest first."""
    known = {chunk for chunk, *_ in read_log(scratch / "coverage.jsonl")}
    for chunk in sorted(set(chunks) - known):
        log(scratch / "coverage.jsonl", chunk, *surely(measure, chunk))
    reaching, covered = defaultdict(dict), defaultdict(set)
    present = (entry for entry in read_log(scratch / "coverage.jsonl") if entry[0] in chunks)
    for chunk, slots, seconds in sorted(present, key=lambda entry: entry[2]):
        path = FROZEN / chunk
        models = json.loads(path.with_name("expected.json").read_bytes())["headers"][path.stem].split("} ")[1]
        for slot in constants.keys() & slots:
            # The checks of a model come out the same for all its chunks.
            if not (constants[slot].function.lstrip("_").startswith("check") and models in covered[slot]):
                reaching[slot][chunk] = seconds
                covered[slot].add(models)
    return reaching


def affordable(costs, tried, seconds):
    untried = [chunk for chunk in costs if chunk not in tried]
    return untried[: np.cumsum([costs[chunk] for chunk in untried]).searchsorted(seconds) + 1]


def report(constants, reaching, noticed):
    names = {0: "survives", 1: "noticed one way", 2: "noticed both ways"}
    counts = defaultdict(Counter)
    for slot, constant in constants.items():
        missed = "".join(sign for sign, step in (("+", 1), ("-", -1)) if (slot, step) not in noticed)
        outcome = names[2 - len(missed)] if reaching[slot] else "not reached"
        counts[os.path.dirname(constant.file)][outcome] += 1
        counts["all"][outcome] += 1
        if missed:
            print("{}:{}:{} {} {}".format(*constant), missed if reaching[slot] else outcome)
    outcomes = [*reversed(names.values()), "not reached"]
    rows = [[folder, *(counts[folder][outcome] for outcome in outcomes)] for folder in sorted(counts)]
    print_table(["folder", *outcomes], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scratch", type=lambda text: Path(text).resolve())
    parser.add_argument("--only", nargs="+", default=[""])
    parser.add_argument("--chunks", default="*/*.bin")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=float("inf"))
    options = parser.parse_args()
    scratch = options.scratch
    chunks = [str(path.relative_to(FROZEN)) for path in FROZEN.glob(options.chunks)]
    sys.path.insert(0, str(FROZEN.parent))
    if not (scratch / "slots.json").exists():
        slots = surely(make_copy, scratch, chunks)
        (scratch / "slots.json").write_text(json.dumps(slots))
    slots = json.loads((scratch / "slots.json").read_text())
    constants = {
        slot: Constant(*each)
        for slot, each in enumerate(slots)
        if each and any(part in "{}:{}:".format(*each) for part in options.only)
    }
    prepare_forks(scratch)
    reaching = chunks_by_slot(scratch, chunks, constants)
    if failure := trial((None, 0, chunks)):
        sys.exit(f"a trial fails with nothing changed: {failure}")

    noticed, tried = set(), defaultdict(set)
    for slot, direction, earlier, failure in read_log(scratch / "trials.jsonl"):
        tried[slot, direction].update(chunks if failure else earlier)
        noticed |= {(slot, direction)} if failure else set()
    jobs = [
        (slot, direction, untried)
        for direction in (1, -1)
        for slot in constants
        if (untried := affordable(reaching[slot], tried[slot, direction], options.seconds))
    ]
    with ProcessPoolExecutor(options.jobs) as pool:
        for job, failure in zip(jobs, pool.map(trial, jobs), strict=True):
            log(scratch / "trials.jsonl", *job, failure)
            noticed |= {job[:2]} if failure else set()
    report(constants, reaching, noticed)


if __name__ == "__main__":
    main()

"""The mpi image with a load like LLNL's Pynamic: 495 compiled modules of about 1,850 functions.

`python3 /opt/pynamic/driver.py` imports them all and calls every function; a number after it
takes only that many modules. Compiling 900,000 functions would take an hour, so a few modules are
compiled, and each of the 495 is linked from a copy of one with its own symbols, strings and
constants. All pages of their code get used.
"""

import random
import re
import sysconfig
from pathlib import Path

from tests.support import images, oci
from tests.support.images import call

INPUTS = [images.RECIPES / "mpi.py"]
MODULES = 495
FUNCTIONS = (1800, 1850, 1900)  # in each compiled template
PLACEHOLDER = "moduleXXX"
# The upper three bytes of each constant that the copies replace.
MARK = 0x5AC37E
WORDS = ("zone face node mesh flux field halo ghost advect remap limit gather scatter solve relax "
         "energy density pressure opacity stress strain source boundary gradient volume").split()

# Collecting and freeing the function objects would take longer than loading them.
DRIVER = f"""\
import gc, importlib, os, sys

gc.disable()
count = int(sys.argv[1]) if sys.argv[1:] else {MODULES}
modules = [importlib.import_module(f"module{{number:03}}") for number in range(count)]
visits = [module.visit() for module in modules]
calls, total = map(sum, zip(*visits))
os.write(1, f"{{calls}} functions, {{total % 2**32}}\\n".encode())
os._exit(0)
"""


def statement(dice: random.Random) -> str:
    a, b, c = dice.sample("abcd", 3)
    x, y = dice.sample("xy", 2)
    small, slot = dice.randrange(1, 31), dice.randrange(256)
    return dice.choice([
        f"{a} ^= {b} + {MARK << 8 | slot}u;",
        f"{a} += {b} * {dice.randrange(3, 5000)} - ({c} >> {small});",
        f"{a} = {a} << {small} | {b} >> {32 - small};",
        f"if ({a} & {1 << small % 8}) {b} -= state[{slot}]; else state[{slot}] ^= {c};",
        f"state[{a} & 255] += {b}; {c} ^= state[{slot}];",
        f"for (unsigned i = 0; i < ({a} & 3); ++i) {b} += state[i + {slot // 2}] ^ {c};",
        f"{x} = {x} * {dice.randrange(1, 16) / 16} + ({a} & {slot}) - {y} / 4;",
        f"if ({x} > {y}) {a} += {small};",
    ])


def source(functions: int, dice: random.Random) -> str:
    """Each function has a symbol of its own, and the module offers it to Python."""
    names = ["_".join([*dice.sample(WORDS, 3), str(number)]) for number in range(functions)]
    bodies = "".join(f"""
PyObject* {PLACEHOLDER}_{name}(PyObject* self, PyObject* argument) {{
    unsigned a = PyLong_AsUnsignedLongMask(argument), b = a + 1, c = ~a, d = state[a & 255];
    double x = a & 15, y = d & 15;
    {" ".join(statement(dice) for _ in range(dice.randrange(6, 24)))}
    return PyLong_FromUnsignedLong(a + b + c + d + (x > y));
}}""" for name in names)
    methods = "".join(f'{{"{name}", {PLACEHOLDER}_{name}, METH_O}},\n' for name in names)
    return f"""
#define Py_LIMITED_API 0x03090000
#include <Python.h>
static unsigned state[256];
{bodies}
static PyObject* visit(PyObject* self, PyObject* unused);
static PyMethodDef methods[] = {{{methods} {{"visit", visit, METH_NOARGS}}, {{NULL}}}};
static PyObject* visit(PyObject* self, PyObject* unused) {{
    PyObject* value = PyLong_FromLong(1);
    int count = 0;
    for (; methods[count].ml_meth != visit; ++count) {{
        PyObject* next = methods[count].ml_meth(self, value);
        Py_DECREF(value);
        value = next;
    }}
    return Py_BuildValue("iN", count, value);
}}
static PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "{PLACEHOLDER}", NULL, -1, methods}};
PyMODINIT_FUNC PyInit_{PLACEHOLDER}(void) {{ return PyModule_Create(&definition); }}
"""


def individual(template: bytes, name: str, dice: random.Random) -> bytes:
    renamed = template.replace(PLACEHOLDER.encode(), name.encode())
    return re.sub(re.escape(MARK.to_bytes(3, "little")), lambda _: dice.randbytes(3), renamed)


def build(work: Path) -> oci.Image:
    dice = random.Random(1)
    templates = []
    for functions in FUNCTIONS:
        (work / "template.c").write_text(source(functions, dice))
        call("gcc", "-O1", "-fPIC", f"-I{sysconfig.get_path('include')}", "-c", "template.c",
             cwd=work)
        templates.append((work / "template.o").read_bytes())

    directory = work / "layer/opt/pynamic"
    directory.mkdir(parents=True)
    (directory / "driver.py").write_text(DRIVER)
    for number in range(MODULES):
        name = f"module{number:03}"
        (work / "module.o").write_bytes(individual(templates[number % len(templates)], name, dice))
        call("ld", "-shared", "--hash-style=gnu", "-z", "relro", "--eh-frame-hdr",
             work / "module.o", "-o", directory / f"{name}.abi3.so")
    return images.load("mpi").extend(oci.layer(work / "layer"))

"""Uses the kernel that is named as a notebook's server would, and prints what each cell gives."""

import sys
from importlib import import_module
from typing import Any

# By name, so that the type checker says the same whether or not it is installed.
jupyter = import_module("jupyter_client.manager")
manager, client = jupyter.start_new_kernel(kernel_name=sys.argv[1], startup_timeout=120)


def cell(code: str) -> None:
    def show(message: dict[str, Any]) -> None:
        text = message["content"].get("text", "")
        if text.startswith("sleeping"):
            manager.interrupt_kernel()
        else:
            print(text, end="")

    reply = client.execute_interactive(code, timeout=60, output_hook=show)["content"]
    if reply["status"] == "error":
        print(reply["ename"])


cell("import os, time; print(os.environ['BROLGA_IMAGE'], os.getcwd()); answer = 42")
cell("open('result', 'w').close(); open('/scribble', 'w').close()")
cell("print('sleeping\\n', end='', flush=True); time.sleep(100)")
cell("print(answer)")
manager.restart_kernel()
client.wait_for_ready(120)
cell("answer")
cell("import os; print(os.path.exists('/scribble'))")
manager.restart_kernel(now=True)
client.wait_for_ready(120)
cell("os")
manager.shutdown_kernel()

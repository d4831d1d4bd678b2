import os

import submitit


def square(number):
    return number * number, os.environ["BROLGA_IMAGE"]


executor = submitit.SlurmExecutor("logs", python="python3")
executor.update_parameters(time=5, srun_args=["--environment=./sweep.toml"])
for job in executor.map_array(square, [2, 3]):
    print(*job.result())

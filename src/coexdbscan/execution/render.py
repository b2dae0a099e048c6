"""A program that has dask-jobqueue write one job: a pickled request in, a pickled answer out.

It is a process of its own because importing dask-jobqueue makes Ctrl-C exit with status 0, and
fails outside the main thread.
"""

import pickle
import sys
from importlib import import_module


def main() -> None:
    import dask.config

    queue, settings, arguments = pickle.load(sys.stdin.buffer)
    names = vars(import_module(f"dask_jobqueue.{queue}"))
    [kind] = [value for name, value in names.items() if name.lower() == f"{queue}job"]
    dask.config.set({f"jobqueue.{queue}": settings})
    answer: tuple[str, str, str] | str
    try:
        job = kind(**arguments)
        answer = job.job_script(), job.submit_command, job.cancel_command
    except (AttributeError, KeyError, OSError, TypeError, ValueError) as error:
        answer = str(error)
    pickle.dump(answer, sys.stdout.buffer)


if __name__ == "__main__":
    main()

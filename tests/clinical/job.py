"""A job for workers, which import it quickly."""

import logging
import os
import time
from pathlib import Path

from geistmed.errors import GeistmedError


class Job:
    def answer(self, document, seconds=0):
        time.sleep(seconds)
        print("A library prints.")
        logging.getLogger("geistmed.job").warning("It says this every time.")
        if document.text == "bad":
            raise GeistmedError("Lower --max-length.")
        if document.text == "fatal":
            os._exit(7)
        return document.id, os.getpid(), os.environ["OMP_NUM_THREADS"]

    def hang(self, document):
        Path(document.text, str(os.getpid())).touch()
        time.sleep(600)

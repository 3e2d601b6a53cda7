"""A job that takes its process down. This module is quick to import, and so that process is quick to start."""

import os

from wd_lightning.experiments.jobs import perform


def perform_or_die(job):
    if job.settings.env.kwargs["fault"] == "crash":
        os._exit(1)
    return perform(job)

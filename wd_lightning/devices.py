"""Where torch runs."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException

from wd_lightning.config.run import Trainer
from wd_lightning.errors import UserError


def devices(settings: Trainer) -> int | list[int]:
    return settings.devices if isinstance(settings.devices, int) else list(settings.devices)


def device_of(settings: Trainer) -> torch.device:
    """The device that Lightning picks."""
    try:
        return Fabric(
            accelerator=settings.accelerator, devices=devices(settings), plugins=[LightningEnvironment()]
        ).device
    except (RuntimeError, TypeError, MisconfigurationException) as error:
        raise UserError(f"trainer.accelerator {settings.accelerator}, devices {settings.devices}: {error}") from error


@contextmanager
def threads(count: int) -> Iterator[None]:
    # glibc maps each large array anew, and its page faults can take a quarter of the time. Once a block has been
    # freed it keeps blocks up to that size, which may be 32 MiB at most (M_MMAP_THRESHOLD in mallopt(3)).
    torch.empty(30_000_000, dtype=torch.uint8, device="cpu")
    before, collections = torch.get_num_threads(), gc.get_threshold()
    torch.set_num_threads(count)
    gc.set_threshold(collections[0] and max(collections[0], 50_000))  # a collection may scan all of torch's objects
    try:
        yield
    finally:
        torch.set_num_threads(before)
        gc.set_threshold(*collections)

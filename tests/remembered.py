"""Slow calls into libraries whose answers depend on their arguments alone. The suite makes each different one once."""

import hashlib
import pickle
from copy import deepcopy
from functools import cache

import torch
from lightning.fabric.utilities import registry
from ruamel.yaml import YAML


def remember_slow_calls():
    registry.entry_points = cache(registry.entry_points)  # each Trainer searches all installed packages
    _remember_yaml()
    _remember_checkpoints()


def _remember_yaml():
    dump, load, texts, trees = YAML.dump, YAML.load, {}, {}

    def remembered_dump(writer, tree, stream):
        key = pickle.dumps((tree, writer.typ, writer.default_flow_style))
        if key not in texts:
            dump(writer, tree, stream)
            texts[key] = stream.getvalue()
        else:
            stream.write(texts[key])

    def remembered_load(reader, text):
        if (key := (text, *reader.typ, reader.max_depth)) not in trees:
            trees[key] = load(reader, text)
        return deepcopy(trees[key])

    YAML.dump, YAML.load = remembered_dump, remembered_load


def _remember_checkpoints():
    """The safe unpickler is written in Python. Bytes that it has passed once are not put through it again."""
    load, safe = torch.load, set()

    def remembered_load(file, *args, **options):
        if not (options.get("weights_only") and hasattr(file, "read")):
            return load(file, *args, **options)
        digest = hashlib.sha256(file.read()).digest()
        file.seek(0)
        contents = load(file, *args, **options | {"weights_only": digest not in safe})
        safe.add(digest)
        return contents

    torch.load = remembered_load

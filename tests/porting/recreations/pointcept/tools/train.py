"""The entry point, which reads a config and runs the trainer that it selects."""

import json
import runpy
from pathlib import Path

from pointcept.engines.train import TRAINERS


class Config(dict):
    __getattr__ = dict.__getitem__


def train(args, log):
    config_path = Path(__file__).parent.parent / args.config_path
    variables = runpy.run_path(config_path, {"train": {"type": "DefaultTrainer"}})
    # A config is saved as text with each run, so it can hold only plain data.
    text = json.dumps({name: value for name, value in variables.items() if name[0] != "_"})
    cfg = json.loads(text, object_hook=Config)
    TRAINERS[cfg.train.type](cfg, args).train(log)

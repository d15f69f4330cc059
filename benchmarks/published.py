"""The networks at their published sizes, with seeded random weights.

    python -m benchmarks.published OUTPUT_DIRECTORY [fp32 | fp16]

writes a bundle with that teacher and the starter's divider.
"""

import sys
from pathlib import Path

from pointmix_export.bundle_writer import write_bundle
from pointmix_export.checkpoints.published import convert_published_state
from pointmix_export.trained_network import TrainedNetwork
from tests.export.conformance.make_checkpoint import generate_weights

LAYOUTS = {"teacher": "pointmae", "divider": "mixswap"}


def generate_state(role):
    """Return a state dictionary in the layout of the published checkpoint of `role`."""
    return generate_weights(LAYOUTS[role])


def build_network(role):
    """Return the `TrainedNetwork` of `role`, with the published input settings."""
    network, _ = convert_published_state(generate_state(role))
    return TrainedNetwork(network, network.get_default_input_config(), "random weights")


def main(output_directory, precision="fp32"):
    write_bundle(Path(output_directory), [build_network("teacher")], precision=precision)


if __name__ == "__main__":
    main(*sys.argv[1:])

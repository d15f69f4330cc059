"""A backend that records the counters of each call, in whichever process makes it."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path


@dataclass
class RecordingBackend:
    backend: object
    log_path: Path

    def analyze(self, clouds):
        return self.backend.analyze(clouds)

    def mix(self, request):
        response = self.backend.mix(request)
        counters = {
            "rows": len(response.mixed),
            "mixed_rows": int(response.mixed.sum()),
            "cache_hits": response.usage.cache_hits,
            "cache_misses": response.usage.cache_misses,
        }
        with self.log_path.open("a") as log_file:
            log_file.write(json.dumps(counters) + "\n")
        return response


def read_counters(log_path):
    """Return the sum of each counter over all recorded calls."""
    return sum(map(Counter, map(json.loads, log_path.read_text().splitlines())), Counter())

"""The Wasserstein side of `benchmarks.emd`. It needs NumPy 1, and so a separate environment.

Each line on standard input is a JSON list: the path of an .npz of events, `norm`, and whether to
solve consecutive pairs one by one. The distances go to `<path>.npy`, and the elapsed seconds to
standard output.
"""

import json
import sys
import time

import numpy as np
import wasserstein


def main() -> None:
    for line in sys.stdin:
        path, norm, is_single_pair = json.loads(line)
        with np.load(path) as arrays:
            events = np.split(arrays["particles"], arrays["offsets"][1:-1])
        if is_single_pair:
            emd = wasserstein.EMD(R=1.0, norm=norm)
            weights_and_points = [(event[:, 0].copy(), event[:, 1:].copy()) for event in events]
            start_time = time.perf_counter()
            pairs = zip(weights_and_points[::2], weights_and_points[1::2], strict=True)
            distances = [emd(*a, *b) for a, b in pairs]
            seconds = time.perf_counter() - start_time
        else:
            pairwise = wasserstein.PairwiseEMD(R=1.0, norm=norm, num_threads=1, verbose=0)
            start_time = time.perf_counter()
            pairwise(events)
            seconds = time.perf_counter() - start_time
            distances = pairwise.emds()
        np.save(f"{path}.npy", distances)
        print(seconds, flush=True)


if __name__ == "__main__":
    main()

"""Images a second on one core for each detector, descriptor and codebook, on pictures from Caltech-101."""

import argparse
import time

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.data import labelled_files
from distcat.features.descriptors import DESCRIPTORS
from distcat.features.detectors import DETECTORS, Points
from distcat.methods.codebook import LEARNERS, learn_codebook, nearest_words
from distcat.settings import CodebookSettings


def timed(function, inputs):
    """The results, and inputs a second of CPU time. A first call pays for imports."""
    function(inputs[0])
    start = time.process_time()
    results = [function(item) for item in inputs]
    return results, len(inputs) / (time.process_time() - start)


def time_detectors(pictures, limit):
    print("| Detector | Images/s | Points an image |\n|---|---|---|")
    for name, detect in DETECTORS.items():
        found, rate = timed(lambda grey, detect=detect: len(detect(grey, limit).frames), pictures)
        print(f"| {name} | {rate:,.0f} | {np.mean(found):.0f} |")
    print("\nThe sift and hessian_affine detectors compute SIFT descriptors on their way, and that time is included.")


def time_descriptors(pictures, limit):
    """Returns each picture's RootSIFT descriptors."""
    inputs = [(grey, Points(frames)) for grey in pictures if len(frames := DETECTORS["sift"](grey, limit).frames)]
    described = {}
    print("\n| Descriptor, on SIFT's points | Images/s |\n|---|---|")
    for name, describer in DESCRIPTORS.items():
        described[name], rate = timed(lambda pair, describer=describer: describer.describe(*pair), inputs)
        print(f"| {name} | {rate:,.0f} |")
    return described["rootsift"]


def time_codebooks(described, sizes):
    sample = np.concatenate(described)
    print(f"\n| Codebook, from {len(sample):,} descriptors | Words | Learning, s | Learning, images/s |", end="")
    print(" Assigning, images/s |\n|---|---|---|---|---|")
    for method in LEARNERS:
        learn_codebook(sample[:8], CodebookSettings(method=method), 0, binary=False)
        for words in sizes:
            start = time.process_time()
            book = learn_codebook(sample, CodebookSettings(method=method, words=words), 0, binary=False)
            seconds = time.process_time() - start
            _, rate = timed(lambda rows, book=book: nearest_words(rows, book, binary=False), described)
            print(f"| {method} | {len(book):,} | {seconds:.2f} | {len(described) / seconds:,.0f} | {rate:,.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=100)
    parser.add_argument("--max-features", type=int, default=500)
    parser.add_argument("--words", type=int, nargs="+", default=[1024, 10_000])
    options = parser.parse_args()
    pictures = [
        cv2.imread(str(file), cv2.IMREAD_GRAYSCALE) for file, _ in labelled_files("caltech101")[: options.images]
    ]
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        time_detectors(pictures, options.max_features)
        time_codebooks(time_descriptors(pictures, options.max_features), options.words)


if __name__ == "__main__":
    main()

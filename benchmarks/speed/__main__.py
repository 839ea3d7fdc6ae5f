"""Time oceanverify beside its peers on synthetic data, and check that the results agree.

python -m benchmarks.speed [headline|shapes|features|memory|scaling ...] [--only TEXT]
"""

import argparse
import importlib
import warnings

from benchmarks.speed.harness import describe_machine

SUITES = ("headline", "shapes", "features", "memory", "scaling")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=["headline"], help=", ".join(SUITES))
    parser.add_argument("--only", default="", help="a pattern that rows must match")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # the peers warn of every empty cell
    print(describe_machine())
    for suite in arguments.suites:
        print(f"\n## {suite}\n")
        importlib.import_module(f"benchmarks.speed.{suite}").main(arguments.only)

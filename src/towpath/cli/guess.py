"""towpath guess"""

from argparse import Namespace

from towpath.importers.guessing import guess_pipeline


def main(options: Namespace) -> int:
    print(guess_pipeline(options.file))
    return 0

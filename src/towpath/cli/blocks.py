"""towpath blocks apply"""

from argparse import Namespace

from towpath.blocks.file import BlocksFile
from towpath.cli.prefect_api import prefect_api
lazy from towpath.blocks.server import save_all


def main(options: Namespace) -> int:
    file = BlocksFile(options.file)
    with prefect_api():
        for saved in save_all(file):
            print(f"Saved {saved}")
    return 0

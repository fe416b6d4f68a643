"""towpath schema"""

import json
from argparse import Namespace

from towpath.config.schema import pipeline_schema


def main(options: Namespace) -> int:
    print(json.dumps(pipeline_schema(), indent=1))
    return 0

"""The tags by which towpath knows its runs on the Prefect server."""

TRIAL = "trial"  # a run that does not speak for its pipeline: it has a blocks file, or an edited pipeline


def pipeline_tag(name: str) -> str:
    return f"pipeline:{name}"

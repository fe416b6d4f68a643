"""The tags that identify a pipeline's runs."""

TRIAL = "trial"


def pipeline_tag(name: str) -> str:
    return f"pipeline:{name}"

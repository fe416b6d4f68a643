"""The tags by which a pipeline's runs are known."""

TRIAL = "trial"


def pipeline_tag(name: str) -> str:
    return f"pipeline:{name}"

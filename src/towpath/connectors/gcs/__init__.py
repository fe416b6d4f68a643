"""Google Cloud Storage."""

from towpath.core import Connector

connector = Connector("GCS", "gcs-bucket", "prefect_gcp:GcsBucket", store="towpath.connectors.gcs.store:from_block")

# The same names in the cloud. Copy this file, edit it, then: towpath blocks apply FILE
gcp:       {type: gcp-credentials, service_account_file: "${GCP_KEY_FILE}"}
landing:   {type: gcs-bucket, bucket: example-landing, gcp_credentials: gcp}
warehouse: {type: bigquery-warehouse, gcp_credentials: gcp}
alerts:    {type: slack-incoming-webhook, url: "${SLACK_WEBHOOK_URL}"}

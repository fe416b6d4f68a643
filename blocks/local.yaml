# The examples' blocks on a laptop: towpath run customers --blocks blocks/local.yaml
landing:   {type: local-file-system, basepath: data/landing}
warehouse: {type: duckdb-database, path: data/warehouse.duckdb}
alerts:    {type: slack-incoming-webhook, url: "${SLACK_WEBHOOK_URL}"}

# The examples' blocks on a laptop: towpath run customers --blocks blocks/local.yaml
landing:      {type: local-file-system, basepath: data/landing}
uploads:      {type: local-file-system, basepath: data/uploads}
warehouse:    {type: duckdb-database, path: data/warehouse.duckdb}
redshift:     {type: duckdb-database, path: data/warehouse.duckdb}
app-db:       {type: duckdb-database, path: data/app.duckdb}
reporting-db: {type: duckdb-database, path: data/warehouse.duckdb}
reports:      {type: excel-workbook, path: data/reports.xlsx}
alerts:       {type: slack-incoming-webhook, url: "${SLACK_WEBHOOK_URL}"}

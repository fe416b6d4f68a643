flow: copy-query
description: New and changed keywords go from the application's PostgreSQL to the reporting one.
schedule: "0 3 * * *"
timezone: Asia/Seoul
alert: alerts

source:
  database: app-db
  query: SELECT id, keyword, created_at FROM extn.keyword
  cursor: created_at
destination: {database: reporting-db, table: extn.keyword2, mode: merge, key: [id]}

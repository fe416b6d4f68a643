flow: copy-query
description: The daily NPS in Redshift becomes a tab that colleagues read.
schedule: "0 7 * * *"
timezone: Asia/Seoul
alert: alerts

source: {database: redshift, query: SELECT * FROM analytics.nps_summary ORDER BY day}
destination: {workbook: reports, tab: NPS}

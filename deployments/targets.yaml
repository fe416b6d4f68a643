flow: load-sheet
description: The sales targets that colleagues keep in a tab become a Redshift table.
schedule: "30 * * * *"
timezone: Asia/Seoul
alert: alerts

source: {workbook: reports, tab: Targets}
columns:
  - {name: store, type: string}
  - {name: month, type: date}
  - {name: target, type: "decimal(12,2)"}
checks: {unique_key: [store, month]}
destination: {database: redshift, table: plan.targets, mode: replace}

flow: load-records
description: A Python function adds each new day to a calendar table, and remembers where it stopped.
schedule: "5 0 * * *"
timezone: Asia/Seoul
alert: alerts

source: {python: "towpath.deployments.days:days", arguments: {first: "2026-01-01"}}
checks: {unique_key: [day]}
destination: {database: warehouse, table: raw.days, mode: append}

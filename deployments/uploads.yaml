flow: route-files
description: Each {dataset}/{table}/{name}.gz that is uploaded to S3 is appended to that table.
schedule: "* * * * *"
alert: alerts

source: {store: uploads, queue: upload-events}
format: {header: false, trim: true}
routes:
  - match: '^shop/members/.+\.gz$'
    columns:
      - {name: id, type: integer}
      - {name: family_name, type: string}
      - {name: first_name, type: string}
    destination: {database: warehouse, table: shop.members, mode: append}
  # With no columns, the table must exist and gives them.
  - match: '^(?P<dataset>[^/]+)/(?P<table>[^/]+)/.+\.gz$'
    destination: {database: warehouse, table: "{dataset}.{table}", mode: append}

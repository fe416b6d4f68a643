flow: copy-query
description: The customers of each store, from the models, become a tab.
after: [marts]
alert: alerts

source: {database: warehouse, query: SELECT * FROM mart.stores ORDER BY store}
destination: {workbook: reports, tab: Stores}

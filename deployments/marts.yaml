flow: build-models
description: The Dataform models are built on the customers table, each once its assertions pass.
after: [customers]
alert: alerts

project: deployments/models
database: warehouse

defaultDataset: mart
defaultAssertionDataset: mart_assertions
defaultLocation: us-central1
dataformCoreVersion: 3.0.62

"""The one protocol by which rows reach a table: staged, checked, recorded and committed together."""

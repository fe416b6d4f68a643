module.exports = { parsed: (column) => `PARSE_DATE('%Y%m%d', ${column})` };

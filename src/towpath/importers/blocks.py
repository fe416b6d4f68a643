"""The blocks that imported pipelines need."""

import re
from typing import Any

from towpath.importers.options import Options

_VARIABLE = re.compile(r"\$\{\w+\}")
_DRIVERS = {
    "mysql": ("mysql+pymysql", "3306"),
    "postgresql": ("postgresql+psycopg", "5432"),
    "redshift": ("redshift+psycopg", "5439"),
}


class Secret(str):
    """A value that must not be written down."""


class Blocks:
    def __init__(self, entries: dict[str, Any]) -> None:
        self.entries = entries
        self._with_secrets: dict[str, Any] = {}

    def add(self, hint: str, type: str, **fields: Any) -> str:
        """Add a block and return its name. Pipelines that need the same block share it."""
        entry = {"type": type, **fields}
        stem = re.sub("[^a-z0-9]+", "-", _VARIABLE.sub("", hint).lower()).strip("-")
        for number in range(1, 10_000):
            name = f"{stem}-{number}" if number > 1 else stem
            written = _written(entry, name.upper().replace("-", "_"))
            is_free_or_same = self.entries.setdefault(name, written) == written
            if is_free_or_same and self._with_secrets.setdefault(name, entry) == entry:
                break
        return name

    def google(self, options: Options) -> str:
        method = options.text("auth_method", "")
        if method in ("private_key", "authorized_user") or "p12_keyfile" in options:
            options.change("auth_method", "Give the block a service account's JSON key, or use default credentials.")
        options.drop(
            "p12_keyfile p12_keyfile_fullpath service_account_email email "
            "private_key_path private_key_passphrase application_name"
        )
        key = options.keep("json_keyfile", None) or options.keep("json_key", None)
        if key and not re.fullmatch(r"[^{\n]*(\$\{\w+\}[^{\n]*)*", key if isinstance(key, str) else "{"):
            option = "json_keyfile" if "json_keyfile" in options else "json_key"
            options.change(option, "The key is not copied. Save it to a file, and set GCP_KEY_FILE.")
            key = "${GCP_KEY_FILE}"
        return self.add("gcp", "gcp-credentials", service_account_file=key, project=options.text("project", None))

    def aws(self, options: Options, key: str, secret: str, region: str = "region", endpoint: str = "endpoint") -> str:
        address = options.text(endpoint, None)
        if address and (found := re.fullmatch(r"s3[.-]?([\w-]*)\.amazonaws\.com", address)):
            address, where = None, found[1] or None
        else:
            address, where = address and (address if "://" in address else f"https://{address}"), None
        return self.add(
            "aws",
            "aws-credentials",
            aws_access_key_id=secret_of(options, key),
            aws_secret_access_key=secret_of(options, secret),
            region_name=options.text(region, where),
            aws_client_parameters=address and {"endpoint_url": address},
        )

    def login(self, options: Options, engine: str) -> str:
        driver, port = _DRIVERS[engine]
        database, tls = options.text("database"), str(options.text("ssl", "false")).lower()
        jdbc = options.section("options", required=False)
        query = {"sslmode": jdbc.text("sslmode")} if "sslmode" in jdbc else {}
        for key in [each for each in jdbc if each != "sslmode"]:
            if key.lower() in ("usessl", "requiressl", "ssl") and jdbc.flag(key) and tls == "false":
                tls = "true"
            jdbc.change(key, "A JDBC driver's option, which is not carried over.")
        if tls not in ("false", "disable"):
            if engine == "mysql":
                required = {"ssl_verify_identity": "true"} if tls == "verify" else {"ssl_check_hostname": "false"}
            else:
                required = {"sslmode": "verify-full" if tls == "verify" else "require"}
            query = required | query
        connection = {
            "driver": driver,
            "host": options.text("host"),
            "port": options.text("port", port),
            "database": database,
            "username": options.text("user"),
            "password": secret_of(options, "password"),
            "query": query,
        }
        options.drop(
            "driver_path connect_timeout socket_timeout application_name retry_limit retry_wait max_retry_wait"
        )
        return self.add(f"{engine}-{database}", "sqlalchemy-connector", connection_info=connection)

    def s3(self, bucket: str, credentials: str, folder: str | None = None) -> str:
        return self.add(f"s3-{bucket}", "s3-bucket", bucket_name=bucket, bucket_folder=folder, credentials=credentials)


def secret_of(options: Options, key: str) -> str | None:
    value: str | None = options.text(key, None)
    if not value or _VARIABLE.fullmatch(value):
        return value
    options.change(key, "It is not copied. Set the variable that the blocks file names for it.")
    return Secret(value)


def _written(entry: dict[str, Any], prefix: str) -> dict[str, Any]:
    def value(key: str, given: Any) -> Any:
        if isinstance(given, Secret):
            return f"${{{prefix}_{key.upper().removeprefix('AWS_')}}}"
        return _written(given, prefix) if isinstance(given, dict) else given

    return {key: value(key, given) for key, given in entry.items() if given}

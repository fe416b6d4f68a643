"""The interfaces between sources, writers and connectors, and the values that pass through them.

A connector in another package imports these names from here.
"""

lazy from towpath.core.batch import Batch, Place, Reject
lazy from towpath.core.connector import Adapters, Connector
lazy from towpath.core.database import Database, Target
lazy from towpath.core.dialect import Dialect
lazy from towpath.core.identity import SourceId
lazy from towpath.core.session import Guard, Refusal, Session
lazy from towpath.core.sink import Book, Draft, Sink
lazy from towpath.core.snapshot import Bound, Relations, Result, Snapshot, SnapshotOptions, SqlSource
lazy from towpath.core.state import Checkpoint, Loaded, LoadState, Plan, RunInfo, Unordered
lazy from towpath.core.store import Fetched, Message, Queue, Store, StoredObject
lazy from towpath.core.summary import Outcome, Summary
lazy from towpath.core.table import ForeignKey, Table, TableColumn
